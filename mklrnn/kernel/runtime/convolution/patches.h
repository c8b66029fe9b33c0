// Takes a piece of a convolution apart, into blocks of patches that stay in the cache. A patch is what one
// pixel of the result is computed from.
#pragma once

#include "convolution/pieces.h"
#include "memory.h"

namespace mklrnn {

// One piece of x with its padding, and of y, both with their channels last. Either is a copy if need be.
class Patches {
 public:
  // Where each patch starts, and its pixel of y.
  struct Block {
    real *starts[kMaxPatches], *pixels[kMaxPatches];
    i64 count;
  };

  // With `groups_last`, a pixel has the first channel of every group, then the second, and so on.
  Patches(const Convolution& c, const Piece& piece, bool write_x, bool groups_last)
      : c_(c),
        groups_last_(groups_last),
        own_x_(c.x.some(piece.images)),
        own_y_(c.y.some(piece.images)),
        row_stride_(padded_stride((c.depth() + kLanes) * sizeof(real)) / sizeof(real)) {
    for (int axis = 0; axis < kImageAxes; ++axis) {
      own_x_ = own_x_.cut(axis, piece.bands[axis].own_rows);
      own_y_ = own_y_.cut(axis, piece.bands[axis].y_rows);
    }
    block_size_ =
        min(clamp(kPieceNumbers / row_stride_, kMinPatches, kMaxPatches), own_y_.count * own_y_.pixels());
    take_memory(piece, write_x);
    inside_ = x_;
    first_ = x_.data;
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const Piece::Band& band = piece.bands[axis];
      inside_ = inside_.cut(axis, {band.own_rows.first - band.x_rows.first, band.own_rows.size});
      first_ += (band.y_rows.first * c.strides[axis] - c.before[axis] - band.x_rows.first) * x_.strides[axis];
    }
    if (offsets_) list_offsets();
  }

  void read_x() const {
    if (copies_x_) exchange(own_x_, inside_, true);
  }
  void write_x() const { exchange(own_x_, inside_, false); }
  void read_y() const {
    if (copies_y_) exchange(own_y_, y_, true);
  }
  void write_y() const {
    if (copies_y_) exchange(own_y_, y_, false);
  }

  // Calls body(block) for each, unless the call is stopped.
  template <class Body>
  void for_blocks(Workers& workers, Body body) const {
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
            if (workers.stop_after(block.count * c_.pixel_cost())) return;
            block.count = 0;
          }
        }
  }

  // For each term of a filter of the first group, how far it lies from the start of a patch. There is no such
  // list if both the pixels and the filters have their channels last.
  const i64* offsets() const { return offsets_; }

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
    if (is_patch_a_row()) {
      const i64 first = group * c_.group_channels();
      for (i64 r = 0; r < block.count; ++r) table[r] = reinterpret_cast<char*>(block.starts[r] + first);
      return;
    }
    list_rows(block, table);
    if (offsets_) for_terms(block, group, [](real& row, real x) { row = x; });
    else for_segments(block, group, [](real* row, const real* x, auto lanes) { store(row, load(x, lanes)); });
  }

  // Adds the rows of `list_rows` to the places that `gather` would take them from.
  void scatter(const Block& block, i64 group) const {
    if (offsets_) for_terms(block, group, [](real row, real& x) { x += row; });
    else
      for_segments(block, group, [](const real* row, real* x, auto lanes) { add_to(x, load(row), lanes); });
  }

 private:
  void take_memory(const Piece& piece, bool write_x) {
    x_ = own_x_;
    y_ = own_y_;
    for (int axis = 0; axis < kImageAxes; ++axis) x_.sizes[axis] = piece.bands[axis].x_rows.size;
    const bool starts_at_zero = write_x || x_.pixels() != own_x_.pixels();
    copies_x_ = starts_at_zero || !x_.has_channels_last() || sections(x_) > 1;
    copies_y_ = !y_.has_channels_last() || sections(y_) > 1;
    measure_and_place(scratch_, [&](Arena& arena) {
      if (copies_x_) x_ = x_.laid_out(arena.take<real>(x_.volume()), false);
      if (copies_y_) y_ = y_.laid_out(arena.take<real>(y_.volume()), false);
      find_segments();
      if (has_offsets()) offsets_ = arena.take<i64>(c_.depth());
      if (!groups_last_ && (write_x || !is_patch_a_row()))
        rows_ = arena.take<real>(block_size_ * row_stride_);
    });
    if (starts_at_zero) x_.clear();
  }

  bool has_offsets() const { return groups_last_ || c_.order != TermOrder::channels_last; }
  bool is_patch_a_row() const { return !has_offsets() && segment_ == c_.depth(); }

  // A pixel of a copy has so many sections, of which each takes every so many of the caller's channels.
  i64 sections(const Images& images) const { return groups_last_ ? images.channels / c_.groups : 1; }

  void exchange(const Images& own, const Images& copy, bool into_copy) const {
    const i64 count = sections(own), width = own.channels / count;
    for (i64 i = 0; i < count; ++i) {
      const Images spread = own.some_channels({i, width}, count),
                   section = copy.some_channels({i * width, width});
      if (into_copy) copy_images(section, spread);
      else copy_images(spread, section);
    }
  }

  // A patch is so many segments of numbers that lie side by side.
  void find_segments() {
    segment_ = c_.group_channels();
    bool is_adjacent = true;
    for (int axis = kImageAxes; axis--;) {
      gaps_[axis] = c_.dilations[axis] * x_.strides[axis];
      is_adjacent = is_adjacent && (c_.kernel[axis] == 1 || gaps_[axis] == segment_);
      segments_[axis] = is_adjacent ? 1 : c_.kernel[axis];
      if (is_adjacent) segment_ *= c_.kernel[axis];
    }
  }

  void list_offsets() const {
    const i64 channels = c_.group_channels(), stride = groups_last_ ? c_.groups : 1;
    for_places(c_.kernel, [&](i64 tap, i64 offset) {
      const i64 first = c_.term(tap, 0), step = c_.term(tap, 1) - first;
      for (i64 i = 0; i < channels; ++i) offsets_[first + i * step] = offset + i * stride;
    });
  }

  // Calls body(number, offset from the start of a patch) for so many taps along each axis.
  template <class Body>
  MKLRNN_INLINE void for_places(const i64* counts, Body body) const {
    for (i64 i = 0, number = 0; i < counts[0]; ++i)
      for (i64 j = 0; j < counts[1]; ++j)
        for (i64 k = 0; k < counts[2]; ++k) body(number++, i * gaps_[0] + j * gaps_[1] + k * gaps_[2]);
  }

  // Calls body(place in a row, place in x, lanes) for each vector of the block. A row has room for a whole
  // vector after its end, and the segments of a row come in order.
  template <class Body>
  MKLRNN_INLINE void for_segments(const Block& block, i64 group, Body body) const {
    const i64 width = segment_, count = block.count, stride = row_stride_,
              first = group * c_.group_channels();
    for_places(segments_, [&](i64 number, i64 offset) __attribute__((always_inline)) {
      real* row = rows_ + number * width;
      for (i64 r = 0; r < count; ++r, row += stride) {
        real* const x = block.starts[r] + first + offset;
        for_vectors(width, MKLRNN_BODY { body(row + j, x + j, lanes); });
      }
    });
  }

  // Calls body(number in a row, number in x) for each term of the block.
  template <class Body>
  void for_terms(const Block& block, i64 group, Body body) const {
    for (i64 r = 0, depth = c_.depth(); r < block.count; ++r) {
      real *const row = rows_ + r * row_stride_, *const x = block.starts[r] + group * c_.group_channels();
      for (i64 k = 0; k < depth; ++k) body(row[k], x[offsets_[k]]);
    }
  }

  const Convolution& c_;
  const bool groups_last_;
  BorrowedScratch<Patches> scratch_;
  Images own_x_, own_y_;  // in the caller's arrays
  Images x_, y_;
  Images inside_;  // the part of `x_` that stands for `own_x_`
  bool copies_x_, copies_y_;
  real *first_, *rows_ = nullptr;
  i64* offsets_ = nullptr;
  i64 row_stride_, block_size_;
  i64 segment_, segments_[kImageAxes], gaps_[kImageAxes];
};

}  // namespace mklrnn
