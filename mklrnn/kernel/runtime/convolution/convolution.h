// A convolution and its two gradients on an engine, for cells and for the Ops outside them.
//
// The filters are a matrix in C order, with a row for each and its terms in the convolution's `order`.
#pragma once

#include "convolution/patches.h"
#include "convolution/sparse.h"
#include "loop/plan.h"
#include "sums.h"

namespace mklrnn {

// The filters as the right side of a product, for each group: with patches, or if `backwards` with pixels.
class Filters {
 public:
  // Filters that meet only a few patches are best read where they lie.
  explicit Filters(bool may_pack = true) : may_pack_(may_pack) {}

  // `array` is the place of the filters among the arrays of a cell's call, if they are one. A frozen engine
  // then has a copy, and only it can read them if they are not reals.
  template <class Number>
  void prepare(const Convolution& c, const Engine& engine, const Number* data, bool backwards,
               i64 array = kNone) {
    if (matrices_ || by_term_) return;
    const i64 depth = c.depth(), filters = c.group_filters();
    char* const bytes = reinterpret_cast<char*>(const_cast<Number*>(data));
    if (c.has_narrow_groups() && sizeof(Number) == sizeof(real)) {
      const i64 terms = filters * depth;
      by_term_ = reals(memory_.reserve(terms * c.groups * sizeof(real)));
      return copy_matrix(by_term_, reals(bytes), {terms, c.groups, 1}, {c.groups, 1, terms});
    }
    const Usage usage = {c.pixels() * c.groups / kMaxPatches + 8, min(c.pixels(), kMaxPatches)};
    const auto of_group = [&](i64 group) {
      char* const first = bytes + group * filters * depth * sizeof(Number);
      if (backwards) return Matrix{first, filters, depth, depth, 1, usage, nullptr};
      Matrix matrix = {first, depth, filters, 1, depth, usage, nullptr};
      const Array whole = {bytes, {depth * i64(sizeof(Number)), sizeof(Number)}, 0, 0, 0};
      if (array != kNone)
        engine.keep({array, 0, group * filters, depth, filters, 1}, whole, {0, filters}, matrix);
      return matrix;
    };
    const bool packs = may_pack_ && !of_group(0).kept;
    const i64 packed_bytes = packs ? round_up(engine.packed_bytes(of_group(0)), kCacheLine) : 0;
    Arena arena(memory_.reserve(c.groups * (packed_bytes + sizeof(Matrix)) + kCacheLine));
    matrices_ = arena.take<Matrix>(c.groups);
    for (i64 group = 0; group < c.groups; ++group) {
      Matrix& matrix = matrices_[group] = of_group(group);
      if (!packed_bytes) continue;
      matrix.packed = arena.take(packed_bytes);
      engine.pack(matrix);
    }
  }

  // out = left * the group's matrix
  void multiply(const Engine& engine, i64 group, Rows left, Rows out, i64 count) const {
    const Factor factor = {left, &matrices_[group]};
    const Sum sum = {out, {&factor, 1}, false};
    engine.multiply({&sum, 1}, count, false);
  }

  // For a caller that has memory to lend, before `prepare` and after the last product.
  void swap_memory(Scratch& other) { memory_.swap(other); }

  // (filters of a group, terms, groups), if each group takes a lane. Otherwise null.
  const real* by_term() const { return by_term_; }

 private:
  const bool may_pack_;
  Scratch memory_;
  Matrix* matrices_ = nullptr;
  real* by_term_ = nullptr;
};

// Calls body(patches) for each piece, on the threads that the convolution repays.
template <class Body>
void for_pieces(const Convolution& c, bool write_x, bool groups_last, Tools& tools, const Body& body) {
  const i64 threads = threads_for(c.cost(), kWorthABand, tools.threads);
  const Partition pieces(c, threads, write_x);
  tools.workers->for_each_part(pieces.count(), threads, [&](i64 number) {
    if (!tools.workers->stop_after(0)) body(Patches(c, pieces[number], write_x, groups_last));
  });
}

// Where each group takes a lane: calls body(pixel of y, start of the patch, weights of the first term, lanes)
// for each filter and each vector of groups in a block.
template <class Body>
MKLRNN_INLINE void for_groups(const Convolution& c, const Patches::Block& block, const real* weights,
                              Body body) {
  const i64 groups = c.groups, filters = c.group_filters(), size = c.depth() * groups;
  for (i64 r = 0; r < block.count; ++r)
    for (i64 f = 0; f < filters; ++f)
      for_vectors(
          groups, MKLRNN_BODY {
            body(block.pixels[r] + f * groups + j, block.starts[r] + j, weights + f * size + j, lanes);
          });
}

inline void convolve_block(const Convolution& c, const Patches& patches, const Patches::Block& block,
                           const Filters& filters, const Engine& engine) {
  const i64 depth = c.depth(), groups = c.groups, *const offsets = patches.offsets();
  if (filters.by_term())
    return for_groups(c, block, filters.by_term(),
                      [&](real* y, const real* x, const real* weights, auto lanes) {
                        Vec sum = {};
                        for (i64 k = 0; k < depth; ++k)
                          sum += load(x + offsets[k], lanes) * load(weights + k * groups, lanes);
                        store(y, sum, lanes);
                      });
  char *rows[kMaxPatches], *pixels[kMaxPatches];
  for (i64 group = 0; group < groups; ++group) {
    patches.gather(block, group, rows);
    patches.list_pixels(block, group, pixels);
    filters.multiply(engine, group, rows, pixels, block.count);
  }
}

inline void add_block_to_images(const Convolution& c, const Patches& patches, const Patches::Block& block,
                                const Filters& filters, const Engine& engine) {
  const i64 depth = c.depth(), groups = c.groups, *const offsets = patches.offsets();
  if (filters.by_term())
    return for_groups(c, block, filters.by_term(),
                      [&](const real* y, real* x, const real* weights, auto lanes) {
                        const Vec slope = load(y, lanes);
                        for (i64 k = 0; k < depth; ++k)
                          add_to(x + offsets[k], slope * load(weights + k * groups, lanes), lanes);
                      });
  char *rows[kMaxPatches], *pixels[kMaxPatches];
  patches.list_rows(block, rows);
  for (i64 group = 0; group < groups; ++group) {
    patches.list_pixels(block, group, pixels);
    filters.multiply(engine, group, pixels, rows, block.count);
    patches.scatter(block, group);
  }
}

inline void add_block_to_filters(const Convolution& c, const Patches& patches, const Patches::Block& block,
                                 real* sums, const Engine& engine) {
  const i64 depth = c.depth(), filters = c.group_filters();
  if (c.has_narrow_groups()) {
    for (i64 term = 0; term < filters * depth; ++term) {
      const i64 in_x = patches.offsets()[term % depth], in_y = term / depth * c.groups;
      for_vectors(
          c.groups, MKLRNN_BODY {
            Vec sum = {};
            for (i64 r = 0; r < block.count; ++r)
              sum += load(block.starts[r] + in_x + j, lanes) * load(block.pixels[r] + in_y + j, lanes);
            for (i64 i = 0; i < lanes.count; ++i) sums[(j + i) * filters * depth + term] += sum[i];
          });
    }
    return;
  }
  char *rows[kMaxPatches], *pixels[kMaxPatches];
  for (i64 group = 0; group < c.groups; ++group) {
    patches.gather(block, group, rows);
    patches.list_pixels(block, group, pixels);
    char* const first = reinterpret_cast<char*>(sums + group * filters * depth);
    if (const SparseSlopes sparse = {pixels, rows, block.count, filters, depth}; sparse.may_skip_zeros()) {
      sparse.add_to_filters(reals(first));
      continue;
    }
    const Matrix matrix = {first, filters, depth, depth, 1, {}, nullptr};
    const Factor factor = {pixels, &matrix};
    engine.outer({rows, {&factor, 1}, true}, block.count);
  }
}

// Writes y.
inline void convolve(const Convolution& c, const Filters& filters, Tools& tools) {
  for_pieces(c, false, filters.by_term(), tools, [&](const Patches& patches) {
    patches.read_x();
    patches.for_blocks(*tools.workers,
                       [&](const auto& block) { convolve_block(c, patches, block, filters, *tools.engine); });
    patches.write_y();
  });
}

// Writes x, as the gradient for it, where y is that for the result.
inline void convolve_to_images(const Convolution& c, const Filters& filters, Tools& tools) {
  for_pieces(c, true, filters.by_term(), tools, [&](const Patches& patches) {
    patches.read_y();
    patches.for_blocks(*tools.workers, [&](const auto& block) {
      add_block_to_images(c, patches, block, filters, *tools.engine);
    });
    patches.write_x();
  });
}

// Adds the gradient for the filters to `gradient`, where y is that for the result.
inline void convolve_to_filters(const Convolution& c, real* gradient, Tools& tools) {
  const i64 threads = threads_for(c.cost(), kWorthABand, tools.threads), size = c.y.channels * c.depth();
  const Partition pieces(c, threads, false);
  // Each further part has sums of its own, which many pixels must repay.
  const i64 parts = min(clamp(c.pixels() / 64, 1, threads), pieces.count());
  const bool is_long = kSingle && c.pixels() > 8 * kLongSumRows * parts;
  Scratch memory;
  real* others;
  double* totals = nullptr;
  measure_and_place(memory, [&](Arena& arena) {
    others = arena.take<real>((parts - 1) * size);
    if (is_long) totals = arena.take<double>(parts * size);
  });
  tools.workers->for_each_part(parts, parts, [&](i64 part) {
    real* const own = part ? others + (part - 1) * size : gradient;
    if (part) __builtin_memset(own, 0, size * sizeof(real));
    BlockSums<real> sums(own, is_long ? totals + part * size : nullptr, size);
    for (const i64 number : share(pieces.count(), part, parts)) {
      if (tools.workers->stop_after(0)) return;
      const Patches patches(c, pieces[number], false, c.has_narrow_groups());
      patches.read_x();
      patches.read_y();
      patches.for_blocks(*tools.workers, [&](const Patches::Block& block) {
        add_block_to_filters(c, patches, block, own, *tools.engine);
        if (is_long) sums.count(block.count, kLongSumRows);
      });
    }
    sums.finish();
  });
  for (i64 part = 1; part < parts; ++part)
    for_vectors(
        size, MKLRNN_BODY { add_to(gradient + j, load(others + (part - 1) * size + j, lanes), lanes); });
}

}  // namespace mklrnn
