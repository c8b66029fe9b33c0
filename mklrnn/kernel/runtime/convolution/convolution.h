// A convolution and its two gradients on an engine, for cells and for the Ops outside them.
//
// The filters are a matrix in C order. A row has a filter's taps, and in each tap the channels of its group.
#pragma once

#include "convolution/patches.h"
#include "loop/sums.h"

namespace mklrnn {

// The filters as the right side of a product, for each group: with patches, or if `backwards` with pixels.
class Filters {
 public:
  // `array` is the place of the filters among the arrays of a cell's call, if they are one. A frozen engine
  // then has a copy, and only it can read them if they are not reals.
  template <class Number>
  void prepare(const Convolution& c, const Engine& engine, const Number* data, bool backwards,
               i64 array = kNone) {
    if (matrices_ || by_tap_) return;
    const i64 depth = c.depth(), filters = c.group_filters();
    char* const bytes = reinterpret_cast<char*>(const_cast<Number*>(data));
    if (c.is_depthwise() && sizeof(Number) == sizeof(real)) {
      by_tap_ = reals(memory_.reserve(depth * c.groups * sizeof(real)));
      return transpose(by_tap_, c.groups, c.groups, depth, [=](i64 i) { return reals(bytes) + i * depth; });
    }
    const i64 pixels = c.y.count * c.y.pixels();
    const Usage usage = {pixels * c.groups / kMaxPatches + 8, min(pixels, kMaxPatches)};
    const auto of_group = [&](i64 group) {
      char* const first = bytes + group * filters * depth * sizeof(Number);
      if (backwards) return Matrix{first, filters, depth, depth, 1, usage, nullptr};
      Matrix matrix = {first, depth, filters, 1, depth, usage, nullptr};
      const Array whole = {bytes, {depth * i64(sizeof(Number)), sizeof(Number)}, 0, 0, 0};
      if (array != kNone)
        engine.keep({array, 0, group * filters, depth, filters, 1}, whole, {0, filters}, matrix);
      return matrix;
    };
    const i64 packed_bytes = of_group(0).kept ? 0 : round_up(engine.packed_bytes(of_group(0)), kCacheLine);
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

  // (taps, channels), if the convolution is depthwise.
  const real* by_tap() const { return by_tap_; }

 private:
  Scratch memory_;
  Matrix* matrices_ = nullptr;
  real* by_tap_ = nullptr;
};

inline i64 threads_for(const Convolution& c, const Tools& tools) {
  return clamp(c.cost() / 1e6 < tools.threads ? c.cost() / 1e6 : tools.threads, 1, tools.threads);
}

// Calls body(pixel of y, start of the patch, channel, lanes) for each vector of channels in a block.
template <class Body>
MKLRNN_INLINE void each_channel(const Convolution& c, const Patches::Block& block, Body body) {
  for (i64 r = 0; r < block.count; ++r)
    for_vectors(
        c.groups, MKLRNN_BODY { body(block.pixels[r] + j, block.starts[r] + j, j, lanes); });
}

// Writes y.
inline void convolve(const Convolution& c, const Filters& filters, Tools& tools) {
  const Pieces pieces(c, threads_for(c, tools), false);
  share_parts(tools, threads_for(c, tools) > 1, pieces.count(), [&](i64 number) {
    const Patches patches(c, pieces[number], false);
    patches.read_x();
    patches.each_block([&](const Patches::Block& block) {
      if (filters.by_tap())
        return each_channel(c, block, [&](real* y, const real* x, i64 channel, auto lanes) {
          Vec sum = {};
          patches.each_tap([&](i64 tap, i64 offset) {
            sum += load(x + offset, lanes) * load(filters.by_tap() + tap * c.groups + channel, lanes);
          });
          store(y, sum, lanes);
        });
      char *rows[kMaxPatches], *pixels[kMaxPatches];
      for (i64 group = 0; group < c.groups; ++group) {
        patches.gather(block, group, rows);
        patches.list_pixels(block, group, pixels);
        filters.multiply(*tools.engine, group, rows, pixels, block.count);
      }
    });
    patches.write_y();
  });
}

// Writes x, as the gradient for it, where y is that for the result.
inline void convolve_to_images(const Convolution& c, const Filters& filters, Tools& tools) {
  const Pieces pieces(c, threads_for(c, tools), true);
  share_parts(tools, threads_for(c, tools) > 1, pieces.count(), [&](i64 number) {
    const Patches patches(c, pieces[number], true);
    patches.read_y();
    patches.each_block([&](const Patches::Block& block) {
      if (filters.by_tap())
        return each_channel(c, block, [&](const real* y, real* x, i64 channel, auto lanes) {
          patches.each_tap([&, g = load(y, lanes)](i64 tap, i64 offset) {
            add_to(x + offset, g * load(filters.by_tap() + tap * c.groups + channel, lanes), lanes);
          });
        });
      char *rows[kMaxPatches], *pixels[kMaxPatches];
      patches.list_rows(block, rows);
      for (i64 group = 0; group < c.groups; ++group) {
        patches.list_pixels(block, group, pixels);
        filters.multiply(*tools.engine, group, pixels, rows, block.count);
        patches.scatter(block, group);
      }
    });
    patches.write_x();
  });
}

// Adds one block's part of the gradient for the filters to `sums`.
inline void add_block(const Convolution& c, const Patches& patches, const Patches::Block& block, real* sums,
                      const Engine& engine) {
  const i64 depth = c.depth(), filters = c.group_filters();
  if (c.is_depthwise())
    return patches.each_tap([&](i64 tap, i64 offset) {
      for_vectors(
          c.groups, MKLRNN_BODY {
            Vec sum = {};
            for (i64 r = 0; r < block.count; ++r)
              sum += load(block.starts[r] + offset + j, lanes) * load(block.pixels[r] + j, lanes);
            for (i64 i = 0; i < lanes.count; ++i) sums[(j + i) * depth + tap] += sum[i];
          });
    });
  char *rows[kMaxPatches], *pixels[kMaxPatches];
  for (i64 group = 0; group < c.groups; ++group) {
    patches.gather(block, group, rows);
    patches.list_pixels(block, group, pixels);
    char* const first = reinterpret_cast<char*>(sums + group * filters * depth);
    const Matrix matrix = {first, filters, depth, depth, 1, {}, nullptr};
    const Factor factor = {pixels, &matrix};
    engine.outer({rows, {&factor, 1}, true}, block.count);
  }
}

// Adds the gradient for the filters to `gradient`, where y is that for the result.
inline void convolve_to_filters(const Convolution& c, real* gradient, Tools& tools) {
  const Pieces pieces(c, threads_for(c, tools), false);
  const i64 size = c.y.channels * c.depth(), pixels = c.y.count * c.y.pixels();
  // Each further part has sums of its own, which many pixels must repay.
  const i64 parts = min(clamp(pixels / 64, 1, threads_for(c, tools)), pieces.count());
  const bool is_long = kSingle && pixels > 8 * LongSum::kMinRows * parts;
  Scratch memory;
  Arena arena(memory.reserve(size * ((parts - 1) * sizeof(real) + is_long * parts * sizeof(double)) +
                             2 * kCacheLine));
  real* const others = arena.take<real>((parts - 1) * size);
  double* const earlier = arena.take<double>(is_long * parts * size);
  share_parts(tools, true, parts, [&](i64 part) {
    real* const sums = part ? others + (part - 1) * size : gradient;
    if (part) __builtin_memset(sums, 0, size * sizeof(real));
    LongSum long_sum(reinterpret_cast<float*>(sums), earlier + is_long * part * size, size,
                     LongSum::kMinRows);
    const Range own = share(pieces.count(), part, parts);
    for (i64 number = own.first; number < own.first + own.size; ++number) {
      const Patches patches(c, pieces[number], false);
      patches.read_x();
      patches.read_y();
      patches.each_block([&](const Patches::Block& block) {
        add_block(c, patches, block, sums, *tools.engine);
        if (is_long) long_sum.count(block.count);
      });
    }
    long_sum.finish();
  });
  for (i64 part = 1; part < parts; ++part)
    for_vectors(
        size, MKLRNN_BODY { add_to(gradient + j, load(others + (part - 1) * size + j, lanes), lanes); });
}

}  // namespace mklrnn
