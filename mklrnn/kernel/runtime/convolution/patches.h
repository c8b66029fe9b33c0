// Takes a convolution's images apart: into pieces for the threads, and those into blocks of patches that stay
// in the cache. A patch is what one pixel of the result is computed from.
#pragma once

#include "engines/engine.h"
#include "images.h"
#include "memory.h"

namespace mklrnn {

// y[n, f, i] = the sum over c and k of filters[f, k, c] x[n, c, i stride + k dilation - before], along each
// axis, where x is 0 outside its bounds. A filter sees only the channels of its group.
struct Convolution {
  Images x, y;
  i64 groups;
  i64 kernel[kImageAxes], strides[kImageAxes], dilations[kImageAxes], before[kImageAxes];

  i64 taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  i64 group_channels() const { return x.channels / groups; }
  i64 group_filters() const { return y.channels / groups; }
  i64 depth() const { return taps() * group_channels(); }
  bool is_depthwise() const { return groups > 1 && groups == x.channels && groups == y.channels; }
  double cost() const { return double(y.count) * y.pixels() * depth() * (y.channels + 8 * groups); }

  // The rows of x that so many rows of y read.
  i64 span(int axis, i64 rows) const {
    return (rows - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
  }
};

// Some images, and a band of them along the first axis. `x_rows` may reach into the padding.
struct Piece {
  Range images, x_rows, y_rows;
  Range own_rows;  // of x, which lie within its bounds
};

// A piece has about so many numbers, in x and y together. A block has as many in its patches.
constexpr i64 kPieceNumbers = (256 << 10) / sizeof(real);
constexpr i64 kMinPatches = 48, kMaxPatches = 240;

class Pieces {
 public:
  // If they `write_x`, no two have a row of x in common, and otherwise no two have one of y.
  Pieces(const Convolution& c, i64 threads, bool write_x) : c_(c), write_x_(write_x) {
    const i64 numbers = c.x.channels * c.x.pixels() + c.y.channels * c.y.pixels();
    const i64 enough = divide_up(2 * kMaxPatches, c.y.pixels());
    const i64 images = clamp(kPieceNumbers / max(numbers, 1), 1, enough);
    batches_ = min(round_up(divide_up(c.x.count, images), threads), c.x.count);
    // Neighbouring bands overlap by a kernel.
    const i64 for_cache = min(numbers / kPieceNumbers, c.x.sizes[0] / (4 * c.span(0, 1)));
    const i64 for_threads = batches_ >= 4 * threads || batches_ % threads == 0 ? 1 : threads;
    bands_ = clamp(round_up(max(for_cache, 1), for_threads), 1, (write_x ? c.x : c.y).sizes[0]);
  }

  i64 count() const { return batches_ * bands_; }

  Piece operator[](i64 number) const {
    const Range images = share(c_.x.count, number / bands_, batches_);
    const Range band = share((write_x_ ? c_.x : c_.y).sizes[0], number % bands_, bands_);
    const i64 stride = c_.strides[0], before = c_.before[0];
    Range y_rows = band;
    if (write_x_) {
      const i64 first = divide_up(max(band.first + before - c_.span(0, 1) + 1, 0), stride);
      const i64 end = min(divide_up(band.first + band.size + before, stride), c_.y.sizes[0]);
      y_rows = {min(first, end), max(end - first, 0)};
    }
    i64 first = y_rows.first * stride - before, end = first + c_.span(0, y_rows.size);
    if (write_x_) {
      first = min(first, band.first);
      end = max(end, band.first + band.size);
    }
    const i64 own_first = clamp(first, 0, c_.x.sizes[0]), own_end = clamp(end, 0, c_.x.sizes[0]);
    return {images, {first, end - first}, y_rows, write_x_ ? band : Range{own_first, own_end - own_first}};
  }

 private:
  const Convolution& c_;
  const bool write_x_;
  i64 batches_, bands_;
};

// One piece of x with its padding, and of y, both with their channels last. Either is a copy if need be.
class Patches {
 public:
  // Where each patch starts, and its pixel of y.
  struct Block {
    real *starts[kMaxPatches], *pixels[kMaxPatches];
    i64 count;
  };

  Patches(const Convolution& c, const Piece& piece, bool write_x)
      : c_(c),
        own_x_(c.x.some(piece.images).cut(0, piece.own_rows)),
        own_y_(c.y.some(piece.images).cut(0, piece.y_rows)),
        x_(own_x_),
        y_(own_y_),
        row_stride_(padded_stride((c.depth() + kLanes) * sizeof(real)) / sizeof(real)),
        block_size_(
            min(clamp(kPieceNumbers / row_stride_, kMinPatches, kMaxPatches), y_.count * y_.pixels())) {
    x_.sizes[0] = piece.x_rows.size;
    for (int axis = 1; axis < kImageAxes; ++axis)
      x_.sizes[axis] = max(c.span(axis, y_.sizes[axis]), c.before[axis] + x_.sizes[axis]);
    const bool is_padded = x_.pixels() != own_x_.pixels();
    copies_x_ = write_x || is_padded || !x_.has_channels_last();
    measure_and_place(thread_scratch<Patches>(), [&](Arena& arena) {
      if (copies_x_) x_ = x_.laid_out(arena.take<real>(x_.volume()), false);
      if (!own_y_.has_channels_last()) y_ = y_.laid_out(arena.take<real>(y_.volume()), false);
      find_runs();
      rows_ = arena.take<real>(write_x || run_ < c.depth() ? block_size_ * row_stride_ : 0);
    });
    if (write_x || is_padded) x_.clear();
    inside_ = x_.cut(0, {piece.own_rows.first - piece.x_rows.first, piece.own_rows.size});
    for (int axis = 1; axis < kImageAxes; ++axis)
      inside_ = inside_.cut(axis, {c.before[axis], c.x.sizes[axis]});
    first_ = x_.at(0, piece.y_rows.first * c.strides[0] - c.before[0] - piece.x_rows.first, 0, 0);
  }

  void read_x() const {
    if (copies_x_) copy_images(inside_, own_x_);
  }
  void write_x() const { copy_images(own_x_, inside_); }
  void read_y() const {
    if (y_.data != own_y_.data) copy_images(y_, own_y_);
  }
  void write_y() const {
    if (y_.data != own_y_.data) copy_images(own_y_, y_);
  }

  template <class Body>
  void each_block(Body body) const {
    const i64 pixels = y_.count * y_.pixels();
    if (!pixels) return;
    const i64 size = divide_up(pixels, divide_up(pixels, block_size_));
    i64 steps[kImageAxes];
    for (int axis = 0; axis < kImageAxes; ++axis) steps[axis] = c_.strides[axis] * x_.strides[axis];
    Block block;
    block.count = 0;
    for (i64 n = 0, left = pixels; n < y_.count; ++n)
      for (i64 i = 0; i < y_.sizes[0]; ++i)
        for (i64 k = 0; k < y_.sizes[2]; ++k) {
          real *start = first_ + n * x_.step + i * steps[0] + k * steps[2], *pixel = y_.at(n, i, 0, k);
          for (i64 j = y_.sizes[1]; j--; start += steps[1], pixel += y_.strides[1]) {
            block.starts[block.count] = start;
            block.pixels[block.count] = pixel;
            --left;
            if (++block.count < size && left) continue;
            body(block);
            block.count = 0;
          }
        }
  }

  // The filters of a group at each pixel.
  void list_pixels(const Block& block, i64 group, char** table) const {
    const i64 first = group * c_.group_filters();
    for (i64 r = 0; r < block.count; ++r) table[r] = reinterpret_cast<char*>(block.pixels[r] + first);
  }

  // Room for each patch as one row.
  void list_rows(const Block& block, char** table) const {
    for (i64 r = 0; r < block.count; ++r) table[r] = reinterpret_cast<char*>(rows_ + r * row_stride_);
  }

  // The channels of a group in each patch, as one row. Where they lie side by side, that is no copy.
  void gather(const Block& block, i64 group, char** table) const {
    if (run_ == c_.depth()) {
      const i64 first = group * c_.group_channels();
      for (i64 r = 0; r < block.count; ++r) table[r] = reinterpret_cast<char*>(block.starts[r] + first);
      return;
    }
    list_rows(block, table);
    each_vector(block, group, [](real* row, const real* x, auto lanes) { store(row, load(x, lanes)); });
  }

  // Adds the rows of `list_rows` to the places that `gather` would take them from.
  void scatter(const Block& block, i64 group) const {
    each_vector(block, group, [](const real* row, real* x, auto lanes) { add_to(x, load(row), lanes); });
  }

  // Calls body(number, offset from the start of a patch) for each tap.
  template <class Body>
  MKLRNN_INLINE void each_tap(Body body) const {
    each_place(c_.kernel, body);
  }

 private:
  // A patch is so many runs of numbers that lie side by side.
  void find_runs() {
    run_ = c_.group_channels();
    bool runs_on = true;
    for (int axis = kImageAxes; axis--;) {
      gaps_[axis] = c_.dilations[axis] * x_.strides[axis];
      runs_on = runs_on && (c_.kernel[axis] == 1 || gaps_[axis] == run_);
      runs_[axis] = runs_on ? 1 : c_.kernel[axis];
      if (runs_on) run_ *= c_.kernel[axis];
    }
  }

  template <class Body>
  MKLRNN_INLINE void each_place(const i64* counts, Body body) const {
    for (i64 i = 0, number = 0; i < counts[0]; ++i)
      for (i64 j = 0; j < counts[1]; ++j)
        for (i64 k = 0; k < counts[2]; ++k) body(number++, i * gaps_[0] + j * gaps_[1] + k * gaps_[2]);
  }

  // Calls body(place in a row, place in x, lanes) for each vector of the block. A row has room for a whole
  // vector after its end, and the runs of a row come in order.
  template <class Body>
  MKLRNN_INLINE void each_vector(const Block& block, i64 group, Body body) const {
    const i64 run = run_, count = block.count, stride = row_stride_, first = group * c_.group_channels();
    each_place(
        runs_, [&](i64 number, i64 offset) __attribute__((always_inline)) {
          real* row = rows_ + number * run;
          for (i64 r = 0; r < count; ++r, row += stride) {
            real* const x = block.starts[r] + first + offset;
            for_vectors(
                run, MKLRNN_BODY { body(row + j, x + j, lanes); });
          }
        });
  }

  const Convolution& c_;
  const Images own_x_, own_y_;  // in the caller's arrays
  Images x_, y_;
  Images inside_;  // the part of `x_` that stands for `own_x_`
  real *first_, *rows_;
  const i64 row_stride_, block_size_;
  i64 run_, runs_[kImageAxes], gaps_[kImageAxes];
  bool copies_x_;
};

}  // namespace mklrnn
