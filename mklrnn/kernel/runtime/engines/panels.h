// A packed matrix in any number format (see plain.h), and the product with it.
#pragma once

#include <type_traits>

#include "engines/packing.h"
#include "engines/vector_engine.h"

namespace mklrnn {

// This many rows of the left side, a slab deep, stay in the second-level cache while the panels pass by.
constexpr i64 kRowBlock = 96;

// left[:count, terms], as the tiles of a format read it. A thread has one at a time.
template <class Format>
class LeftSide {
 public:
  // Of rows that are in that form already.
  LeftSide(Rows left, i64 count, i64 terms)
      : rows_(left), first_(0), count_(count), depth_(divide_up(terms, Format::kTerms)) {}

  LeftSide(Rows left, i64 count, Range terms, const real* row_scales = nullptr)
      : rows_(left), first_(terms.first), count_(count), depth_(divide_up(terms.size, Format::kTerms)) {
    if constexpr (Format::kConverts) {
      using Left = typename Format::Left;
      const i64 stride =
          padded_stride(round_up(terms.size, kLanes) / Format::kTerms * Format::kPasses * sizeof(Left));
      char **table, *numbers;
      measure_and_place(thread_scratch<LeftSide>(), [&](Arena& arena) {
        table = arena.take<char*>(count);
        scales_ = arena.take<real>(count);
        numbers = arena.take(count, stride);
      });
      for (i64 i = 0; i < count; ++i) {
        table[i] = numbers + i * stride;
        scales_[i] = Format::convert(reals(left[i]) + terms.first, terms.size, row_scales,
                                     reinterpret_cast<Left*>(table[i]));
      }
      rows_ = table;
      first_ = 0;
    }
  }

  // out[:, columns] (+)= this * panels
  void multiply(const void* panels, Rows out, Range columns, bool accumulate, Scales scales = {},
                bool backwards = false) const {
    for_parts(count_, kRowBlock, Format::kTileRows, [&](Range rows) {
      if (Format::kScalesRows) scales.rows = scales_ + rows.first;
      const Tile all = {.left = rows_ + rows.first,
                        .left_first = first_,
                        .right = panels,
                        .out = out + rows.first,
                        .column = columns.first,
                        .columns = columns.size,
                        .depth = depth_,
                        .accumulate = accumulate,
                        .scales = scales,
                        .ahead = nullptr,
                        .ahead_step = 0};
      sweep<Format>(all, rows.size, backwards);
    });
  }

 private:
  Rows rows_;
  i64 first_, count_, depth_;
  real* scales_ = nullptr;
};

// A matrix of `rows` by `columns` that is packed at `numbers`, slab after slab. A slab is a row of panels,
// and any adjacent panels are a strip of the matrix.
template <class Format>
struct Panels {
  using Stored = typename Format::Stored;

  const Format& format;
  Stored* numbers;
  i64 rows, columns;

  static i64 bytes(const Matrix& matrix) {
    return round_up(matrix.rows, Format::kTerms) * round_up(matrix.columns, kLanes) * sizeof(Stored);
  }

  // A matrix of reals, at the speed of a copy.
  void pack(const Matrix& matrix) const {
    for_slabs<Format>(rows, [&](i64, Range slab) {
      pack_block<Format>(matrix, slab, {0, columns}, reinterpret_cast<real*>(at(slab, 0)));
    });
  }

  // A frozen matrix, whose numbers are `Format::Given`.
  void pack_given(const Matrix& matrix) const {
    if constexpr (std::is_same_v<Format, Plain>) return pack(matrix);
    constexpr i64 kTerms = Format::kTerms;
    __builtin_memset(numbers, 0, bytes(matrix));
    for_slabs<Format>(rows, [&](i64, Range slab) {
      for (i64 column = 0; column < columns; column += kPanel) {
        const i64 width = min(kPanel, columns - column), padded = round_up(width, kLanes);
        for (i64 k = 0; k < slab.size; ++k) {
          Stored* const to = at(slab, column) + k / kTerms * kTerms * padded + k % kTerms;
          for (i64 j = 0; j < width; ++j)
            to[j * kTerms] =
                format.stored(matrix.at<typename Format::Given>(slab.first + k, column + j), column + j);
        }
      }
    });
  }

  // out[:count] (+)= left[:count] * matrix[:, strip]
  void multiply(Rows left, Rows out, i64 count, Range strip, bool accumulate, bool backwards) const {
    for_slabs<Format>(rows, [&](i64 number, Range slab) {
      for_parts(count, kRowBlock, Format::kTileRows, [&](Range block) {
        LeftSide<Format>(left + block.first, block.size, slab, format.row_scales(slab))
            .multiply(at(slab, strip.first), out + block.first, {0, strip.size}, accumulate || number,
                      format.scales(number, strip.first), backwards);
      });
    });
    format.add_rest(left, out, count, strip);
  }

 private:
  Stored* at(Range slab, i64 column) const {
    return numbers + slab.first * round_up(columns, kLanes) + column * round_up(slab.size, Format::kTerms);
  }
};

}  // namespace mklrnn
