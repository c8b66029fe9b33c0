// A convolution with its lanes along the pixels, for channels that are too few to fill a vector.
//
// Each channel of y is a plane without gaps. A block of its pixels has a matrix of patches, with a row for
// each term of a filter. The filters are a matrix in C order, with the taps within each channel. Small planes
// of several images go side by side in one block, for which y is copied. A group's only filter would read
// each number of the patches once, so it reads long rows of x where they lie.
#pragma once

#include "memory.h"
#include "planar_estimates.h"
#include "thin.h"

namespace mklrnn {

class PlanarConvolution {
 public:
  PlanarConvolution(const Convolution& c, bool is_direct)
      : c_(c), is_direct_(is_direct), images_(is_direct ? 1 : block_images(c)), widest_(images_) {
    i64 room = is_direct ? 2048 : block_pixels(c);
    for (int axis = kImageAxes; axis--;) {
      const i64 size = c.y.sizes[axis];
      counts_[axis] = divide_up(size, room);
      room = max(room / size, 1);
      blocks_ *= counts_[axis];
      widest_ *= divide_up(size, counts_[axis]);
    }
  }

  // Writes y.
  void convolve(Request& request, real* filters) const {
    for_blocks(request, 1, [&](const Block& block) {
      if (is_direct_) {
        __builtin_memset(block.y.data, 0, block.y.columns * kItem);
        return add_directly<Unknown::y>(block, filters);
      }
      exchange<false>(block);
      multiply(block.y, of_group(filters, block), block.patches);
      copy_y(block, false);
    });
  }

  // Writes x, which has no gaps.
  void convolve_to_images(Request& request, real* filters) const {
    c_.x.clear();
    for_blocks(request, blocks_, [&](const Block& block) {  // whose patches overlap
      if (is_direct_) return add_directly<Unknown::x>(block, filters);
      copy_y(block, true);
      multiply(block.patches, of_group(filters, block).transposed(), block.y);
      exchange<true>(block);
    });
  }

  // Each thread has sums of its own.
  void convolve_to_filters(Request& request, real* gradient) const {
    const i64 depth = c_.depth(), size = c_.y.channels * depth, parts = request.threads(cost());
    double* const sums = request.zeros<double>(2 * parts * size);
    request.share_parts(parts, cost(), [&](i64 part) {
      BorrowedScratch<Block> scratch;
      real* const products = reinterpret_cast<real*>(sums + (parts + part) * size);
      visit(request, share(count(), part, parts), [&](const Block& block) {
        if (is_direct_) return add_directly<Unknown::filters>(block, sums + part * size);
        exchange<false>(block);
        copy_y(block, true);
        const MatrixBatch own = of_group(products, block);
        const i64 pixels = block.y.columns;
        if (cost_along_pixels(depth, pixels) <= cost_along_terms(depth, pixels, own.rows)) {
          multiply_dots(own, block.y, block.patches.transposed(), false);
        } else {
          const MatrixBatch rows =
              MatrixBatch::in_c_order(reals(scratch.reserve(depth * pixels * kItem)), 1, pixels, depth);
          copy_matrix(rows.data, block.patches.data, {pixels, depth, 1},
                      {depth, 1, block.patches.row_stride});
          multiply(own, block.y, rows);
        }
        double* const to = sums + part * size + (own.data - products);
        for_vectors(own.rows * depth, MKLRNN_BODY { add_to(to + j, load(own.data + j, lanes), lanes); });
      });
    });
    for (i64 i = size; i < parts * size; ++i) sums[i % size] += sums[i];
    copy_items(gradient, sums, size);
  }

 private:
  // Adjacent pixels of some images, and the channels of one group.
  struct Block {
    i64 group;
    Range images, rows[kImageAxes];
    real* first_plane;  // in y itself
    MatrixBatch y, patches;
  };

  struct Loop {
    i64 size, in_x, in_patches;
  };

  // Its numbers fall into too few sets of the first-level cache.
  static bool evicts_itself(const Loop& loop) {
    const i64 bytes = loop.in_x * kItem, period = min(bytes & -bytes, 4096);
    return period >= 1024 && loop.size * period > 8 * 4096;
  }

  i64 count() const { return divide_up(c_.y.count, images_) * c_.groups * blocks_; }
  double cost() const { return c_.cost() + double(kMoveCost) * (c_.x.volume() + c_.y.volume()); }

  MatrixBatch of_group(real* filters, const Block& block) const {
    const i64 rows = c_.group_filters(), depth = c_.depth();
    return MatrixBatch::in_c_order(filters + block.group * rows * depth, 1, rows, depth);
  }

  // Few terms at a time keep the sums accurate.
  static void multiply(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y) {
    for (i64 first = 0; first < y.rows; first += 64) {
      const Range terms = {first, min(64, y.rows - first)};
      multiply_thin(out, x.block(0, {0, x.rows}, terms), y.block(0, terms, {0, y.columns}), first);
    }
  }

  // So many blocks go to one thread `together`.
  template <class Body>
  void for_blocks(Request& request, i64 together, const Body& body) const {
    request.share_ranges(count() / together, cost(), [&](Range range) {
      visit(request, {range.first * together, range.size * together}, body);
    });
  }

  template <class Body>
  MKLRNN_NOINLINE void visit(Request& request, Range numbers, const Body& body) const {
    const i64 depth = c_.depth(), filters = c_.group_filters(),
              stride = padded_stride(widest_ * kItem) / kItem;
    BorrowedScratch<PlanarConvolution> scratch;
    const i64 rows = is_direct_ ? 0 : depth + (images_ > 1 ? filters : 0);
    real* const patches = reals(scratch.reserve(rows * stride * kItem));
    for (i64 number : numbers) {
      Block block;
      i64 pixels = 1;
      for (int axis = kImageAxes; axis--; number /= counts_[axis]) {
        block.rows[axis] = share(c_.y.sizes[axis], number % counts_[axis], counts_[axis]);
        pixels *= block.rows[axis].size;
      }
      block.images = share(c_.y.count, number / c_.groups, divide_up(c_.y.count, images_));
      block.group = number % c_.groups;
      pixels *= block.images.size;
      block.first_plane =
          c_.y.at(block.images.first, block.rows[0].first, block.rows[1].first, block.rows[2].first) +
          block.group * filters * c_.y.channel_stride;
      block.y = {block.first_plane, 1, filters, pixels, 0, c_.y.channel_stride, 1};
      if (block.images.size > 1) block.y = {patches + depth * stride, 1, filters, pixels, 0, stride, 1};
      block.patches = {patches, 1, depth, pixels, 0, stride, 1};
      body(block);
      if (request.host.stop_after(pixels * c_.pixel_cost() / c_.groups)) return;
    }
  }

  void copy_y(const Block& block, bool into_block) const {
    if (block.images.size == 1) return;
    const auto along = [&](i64 size, i64 in_block, i64 in_y) {
      return into_block ? CopyLoop{size, in_block, in_y} : CopyLoop{size, in_y, in_block};
    };
    const i64 pixels = c_.y.pixels();
    copy_strided(into_block ? block.y.data : block.first_plane, into_block ? block.first_plane : block.y.data,
                 {along(block.images.size, pixels, c_.y.step),
                  along(block.y.rows, block.y.row_stride, c_.y.channel_stride), along(pixels, 1, 1)});
  }

  // Gathers the patches from x, or `kAdds` them to it.
  template <bool kAdds>
  void exchange(const Block& block) const {
    bool is_padded = false;
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const i64 start = block.rows[axis].first * c_.strides[axis] - c_.before[axis];
      is_padded = is_padded || start < 0 || start + c_.span(axis, block.rows[axis].size) > c_.x.sizes[axis];
    }
    const MatrixBatch& patches = block.patches;
    if (is_padded && !kAdds) __builtin_memset(patches.data, 0, patches.rows * patches.row_stride * kItem);
    for_taps(block, [&](const Loop* loops, i64 tap, real* x, i64 pixel) {
      move_tap<kAdds>(block, loops, x, patches.at(0, tap, pixel));
    });
  }

  // Adds the block's terms to the unknown, without patches.
  template <Unknown kUnknown, class Number>
  void add_directly(const Block& block, Number* filters) const {
    const int last = row_axis(c_);
    for_taps(block, [&](const Loop* loops, i64 tap, real* first, i64 pixel) {
      const Loop a = loops[last ? 0 : 2], b = loops[last == 1 ? 2 : 1];
      const i64 width = loops[last].size, taps = c_.taps();
      Number* term = filters + block.group * c_.depth() + tap;
      for (i64 channels = c_.group_channels(); channels--; first += c_.x.channel_stride, term += taps) {
        const real weight = *term;
        Vec sum = {};
        for (i64 i = 0; i < a.size; ++i)
          for (i64 k = 0; k < b.size; ++k) {
            real* const x = first + i * a.in_x + k * b.in_x;
            real* const y = block.y.data + pixel + i * a.in_patches + k * b.in_patches;
            Vec row = {};
            for_vectors(
                width, MKLRNN_BODY {
                  if (kUnknown == Unknown::y) add_to(y + j, weight * load(x + j, lanes), lanes);
                  else if (kUnknown == Unknown::x) add_to(x + j, weight * load(y + j, lanes), lanes);
                  else row += load(x + j, lanes) * load(y + j, lanes);
                });
            sum += row;
          }
        if (kUnknown == Unknown::filters) *term += total(sum);
      }
    });
  }

  // Calls body(a loop for each axis, tap, its first number in x, its first pixel of the block). The loops
  // leave out the pixels at which the tap is in the padding.
  template <class Body>
  void for_taps(const Block& block, const Body& body) const {
    Loop loops[kImageAxes];
    for (i64 axis = kImageAxes, stride = 1; axis--; stride *= block.rows[axis].size)
      loops[axis] = {0, c_.strides[axis] * c_.x.strides[axis], stride};
    real* const x =
        c_.x.at(block.images.first, 0, 0, 0) + block.group * c_.group_channels() * c_.x.channel_stride;
    for_taps<0>(block, loops, 0, x, 0, body);
  }

  template <int kAxis, class Body>
  MKLRNN_INLINE void for_taps(const Block& block, Loop* loops, i64 tap, real* x, i64 pixel,
                              const Body& body) const {
    const i64 stride = c_.strides[kAxis], size = c_.x.sizes[kAxis];
    const Range rows = block.rows[kAxis];
    for (i64 k = 0; k < c_.kernel[kAxis]; ++k) {
      const i64 start = rows.first * stride + k * c_.dilations[kAxis] - c_.before[kAxis];
      const i64 first = start < 0 ? divide_up(-start, stride) : 0;
      const bool ends_inside = start + (rows.size - 1) * stride < size;
      loops[kAxis].size = (ends_inside ? rows.size : divide_up(max(size - start, 0), stride)) - first;
      if (loops[kAxis].size <= 0) continue;
      const i64 own_tap = tap * c_.kernel[kAxis] + k, own_pixel = pixel + first * loops[kAxis].in_patches;
      real* const own_x = x + (start + first * stride) * c_.x.strides[kAxis];
      if constexpr (kAxis + 1 == kImageAxes) body(loops, own_tap, own_x, own_pixel);
      else for_taps<kAxis + 1>(block, loops, own_tap, own_x, own_pixel, body);
    }
  }

  template <bool kAdds>
  MKLRNN_NOINLINE static void move_numbers(real* x, real* patches, const Loop& outer, const Loop& inner) {
    const auto [size, in_x, in_patches] = inner;
    for (i64 n = outer.size; n--; x += outer.in_x, patches += outer.in_patches) {
      const i64 done = !kAdds && in_patches == 1 && size > kLanes ? copy_near(patches, x, size, in_x) : 0;
      real *from = x + done * in_x, *to = patches + done;
#pragma GCC unroll 2
      for (i64 j = size - done; j--; from += in_x, to += in_patches)
        if (kAdds) *from += *to;
        else *to = *from;
    }
  }

  // For all the channels and images. The innermost loop is along a row, unless that is very short.
  template <bool kAdds>
  MKLRNN_NOINLINE void move_tap(const Block& block, const Loop* loops, real* x, real* patches) const {
    const Loop channels = {c_.group_channels(), c_.x.channel_stride, c_.taps() * block.patches.row_stride};
    Loop inner = loops[2],
         others[] = {loops[1], loops[0], channels, {block.images.size, c_.x.step, c_.y.pixels()}};
    const auto is_row = [&] {
      return inner.in_x == 1 && inner.in_patches == 1 && !is_short_row(inner.size * (kAdds ? 1 : 2));
    };
    for (Loop& other : others)
      if (!is_row() && inner.size < min(other.size, 5) && (inner.size < 3 || !evicts_itself(other)))
        std::swap(inner, other);
    for (Loop& other : others)
      if (others[0].size < min(other.size, 8) && !evicts_itself(other)) std::swap(others[0], other);
    const auto move = [](real* in_x, real* in_patches, auto lanes) {
      if (kAdds) store(in_x, load(in_x, lanes) + load(in_patches, lanes), lanes);
      else store(in_patches, load(in_x, lanes), lanes);
    };
    const bool has_rows = is_row();
    const Loop a = others[3], b = others[2], c = others[1], d = others[0];
    for (i64 i = 0; i < a.size; ++i)
      for (i64 k = 0; k < b.size; ++k)
        for (i64 m = 0; m < c.size; ++m) {
          real* from = x + i * a.in_x + k * b.in_x + m * c.in_x;
          real* to = patches + i * a.in_patches + k * b.in_patches + m * c.in_patches;
          if (has_rows)
            for (i64 n = d.size; n--; from += d.in_x, to += d.in_patches)
              for_vectors(inner.size, MKLRNN_BODY { move(from + j, to + j, lanes); });
          else move_numbers<kAdds>(from, to, d, inner);
        }
  }

  const Convolution& c_;
  const bool is_direct_;
  const i64 images_;                     // the most in a block
  i64 widest_;                           // its pixels
  i64 counts_[kImageAxes], blocks_ = 1;  // along each axis, and in a plane
};

}  // namespace mklrnn
