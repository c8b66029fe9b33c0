// A convolution with its lanes along the pixels, for channels that are too few to fill a vector.
//
// Each channel of y is a plane without gaps. A block of its pixels has a matrix of patches, with a row for
// each term of a filter. The filters are a matrix in C order, with the taps within each channel. Small planes
// of several images go side by side in one block, for which y is copied.
#pragma once

#include "convolution/pieces.h"
#include "memory.h"
#include "request.h"
#include "thin.h"

namespace mklrnn {

enum class Unknown { y, x, filters };

// The nanoseconds that a block adds to the gradient for one filter, with the lanes along its pixels or its
// terms.
inline double cost_along_pixels(i64 depth, i64 pixels) {
  return depth * (1 + 0.26 * divide_up(pixels, kLanes));
}
inline double cost_along_terms(i64 depth, i64 pixels, i64 filters) {
  return 1 + pixels * (0.155 * divide_up(depth, kLanes) + 0.2 * depth / filters);
}

// What a block costs whatever its pixels, and the copy of one plane of y for all its filters.
inline double cost_of_block(const Convolution& c) { return 29 + 15 * c.taps() + 1.3 * c.depth(); }
inline double cost_of_copy(const Convolution& c) {
  return c.group_filters() * (0.5 + 0.4 * divide_up(c.y.pixels(), kLanes));
}

inline i64 block_pixels(const Convolution& c) { return clamp(kPieceNumbers / 4 / c.depth(), 256, 1024); }

// Beside the cost of a block, a plane by itself pays for the lanes that its last vector leaves empty.
inline i64 block_images(const Convolution& c) {
  const double alone = cost_of_block(c) + 0.1 * c.depth() * c.group_filters();
  const i64 room = alone > 2 * cost_of_copy(c) ? max(block_pixels(c) / c.y.pixels(), 1) : 1;
  return divide_up(c.y.count, divide_up(c.y.count, room));
}

// Whether this beats the convolution with its channels last. The estimates are in nanoseconds, and are fitted
// to the shapes of benchmarks/shapes.
inline bool suits_planes(const Convolution& c, Unknown unknown) {
  if (unknown != Unknown::y && !c.y.some({0, 1}).some_channels({0, 1}).has_no_gaps(true)) return false;
  int last = kImageAxes - 1;
  while (last && c.x.sizes[last] == 1 && c.kernel[last] == 1) --last;
  const double depth = c.depth(), filters = c.group_filters(), taps = c.taps();
  const auto vectors = [](i64 count) { return double(divide_up(count, kLanes)); };

  const double segments = c.groups == 1 && c.dilations[last] == 1 ? taps / c.kernel[last] : taps;
  const double terms = unknown == Unknown::y ? depth * vectors(filters) : filters * vectors(depth);
  const double pixel =
      c.has_narrow_groups()
          ? (is_short_row(c.groups) ? 1.5 : 0.75) * depth * filters * vectors(c.groups)
          : c.groups * (2.3 + (unknown == Unknown::x ? 2.6 : 1.2) * segments + 0.155 * terms);
  double copied = c.x.count * c.x.channels;
  for (int axis = 0; axis < kImageAxes; ++axis) copied *= c.span(axis, c.y.sizes[axis]);
  const double transposed = (unknown == Unknown::filters ? 0.25 : 0.08) * c.y.channels;
  const double with_channels_last = 1000 + c.pixels() * (pixel + transposed) + 0.125 * copied;

  const i64 images = block_images(c), width = c.y.sizes[last], pixels = images * c.y.pixels();
  const bool has_rows =
      c.strides[last] == 1 && !is_short_row(width) && (unknown == Unknown::x || c.x.strides[last] == 1);
  const double moves = has_rows ? 1.4 * (pixels / width) * vectors(width) : 0.25 * pixels;
  double sums = 0.155 * depth * vectors(pixels);
  if (unknown == Unknown::filters)
    sums = __builtin_fmin(cost_along_pixels(depth, pixels), cost_along_terms(depth, pixels, filters));
  const double block =
      cost_of_block(c) + depth * moves + filters * sums + (images > 1) * images * cost_of_copy(c);
  return divide_up(c.y.count, images) * c.groups * block < with_channels_last;
}

class PlanarConvolution {
 public:
  explicit PlanarConvolution(const Convolution& c) : c_(c), images_(block_images(c)), widest_(images_) {
    i64 room = block_pixels(c);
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
      exchange<false>(block);
      multiply(block.y, of_group(filters, block), block.patches);
      copy_y(block, false);
    });
  }

  // Writes x, which has no gaps.
  void convolve_to_images(Request& request, real* filters) const {
    c_.x.clear();
    for_blocks(request, blocks_, [&](const Block& block) {  // whose patches overlap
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
    real* const patches = reals(scratch.reserve((depth + (images_ > 1 ? filters : 0)) * stride * kItem));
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

  // Gathers the patches from x, or `kAdds` them to it. Each axis is narrowed to the pixels whose tap is not
  // in the padding, and then the next one.
  template <bool kAdds>
  void exchange(const Block& block) const {
    Loop loops[kImageAxes];
    bool is_padded = false;
    for (i64 axis = kImageAxes, stride = 1; axis--; stride *= block.rows[axis].size) {
      loops[axis] = {0, c_.strides[axis] * c_.x.strides[axis], stride};
      const i64 start = block.rows[axis].first * c_.strides[axis] - c_.before[axis];
      is_padded = is_padded || start < 0 || start + c_.span(axis, block.rows[axis].size) > c_.x.sizes[axis];
    }
    const MatrixBatch& patches = block.patches;
    if (is_padded && !kAdds) __builtin_memset(patches.data, 0, patches.rows * patches.row_stride * kItem);
    real* const x =
        c_.x.at(block.images.first, 0, 0, 0) + block.group * c_.group_channels() * c_.x.channel_stride;
    for_taps<kAdds>(block, loops, 0, 0, x, patches.data);
  }

  template <bool kAdds>
  void for_taps(const Block& block, Loop* loops, int axis, i64 tap, real* x, real* patches) const {
    if (axis == kImageAxes) return move_tap<kAdds>(block, loops, x, patches + tap * block.patches.row_stride);
    const i64 stride = c_.strides[axis], size = c_.x.sizes[axis];
    const Range rows = block.rows[axis];
    for (i64 k = 0; k < c_.kernel[axis]; ++k) {
      const i64 start = rows.first * stride + k * c_.dilations[axis] - c_.before[axis];
      const i64 first = start < 0 ? divide_up(-start, stride) : 0;
      const bool ends_inside = start + (rows.size - 1) * stride < size;
      loops[axis].size = (ends_inside ? rows.size : divide_up(max(size - start, 0), stride)) - first;
      if (loops[axis].size > 0)
        for_taps<kAdds>(block, loops, axis + 1, tap * c_.kernel[axis] + k,
                        x + (start + first * stride) * c_.x.strides[axis],
                        patches + first * loops[axis].in_patches);
    }
  }

  // For all the channels and images. The innermost loop is along a row, unless that is very short.
  template <bool kAdds>
  void move_tap(const Block& block, const Loop* loops, real* x, real* patches) const {
    const Loop channels = {c_.group_channels(), c_.x.channel_stride, c_.taps() * block.patches.row_stride};
    Loop inner = loops[2],
         others[] = {loops[1], loops[0], channels, {block.images.size, c_.x.step, c_.y.pixels()}};
    const auto is_row = [&] { return inner.in_x == 1 && inner.in_patches == 1 && !is_short_row(inner.size); };
    for (Loop& other : others)
      if (!is_row() && inner.size < min(other.size, 5)) std::swap(inner, other);
    for (Loop& other : others)
      if (others[0].size < min(other.size, 8)) std::swap(others[0], other);
    const auto move = [](real* in_x, real* in_patches, auto lanes) {
      if (kAdds) store(in_x, load(in_x, lanes) + load(in_patches, lanes), lanes);
      else store(in_patches, load(in_x, lanes), lanes);
    };
    const Loop a = others[3], b = others[2], c = others[1], d = others[0];
    for (i64 i = 0; i < a.size; ++i)
      for (i64 k = 0; k < b.size; ++k)
        for (i64 m = 0; m < c.size; ++m) {
          real* from = x + i * a.in_x + k * b.in_x + m * c.in_x;
          real* to = patches + i * a.in_patches + k * b.in_patches + m * c.in_patches;
          for (i64 n = 0; n < d.size; ++n, from += d.in_x, to += d.in_patches)
            if (is_row()) for_vectors(inner.size, MKLRNN_BODY { move(from + j, to + j, lanes); });
            else
              for (i64 j = 0; j < inner.size; ++j)
                move(from + j * inner.in_x, to + j * inner.in_patches, Whole<1>{});
        }
  }

  const Convolution& c_;
  const i64 images_;                     // the most in a block
  i64 widest_;                           // its pixels
  i64 counts_[kImageAxes], blocks_ = 1;  // along each axis, and in a plane
};

}  // namespace mklrnn
