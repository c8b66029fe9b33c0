// From a plan's blocks to an engine's matrices.
#pragma once

#include "engines/engine.h"
#include "loop/plan.h"

namespace mklrnn {

inline Matrix strip_of(const Block& block, char* data, const Array& array, Range columns, i64 item_size) {
  const i64 row_stride = array.strides[block.transposed], column_stride = array.strides[!block.transposed];
  return {.data = data + block.row * row_stride + (block.column + columns.first) * column_stride,
          .rows = block.rows,
          .columns = columns.size,
          .row_stride = row_stride / item_size,
          .column_stride = column_stride / item_size,
          .usage = {},
          .packed = nullptr};
}

}  // namespace mklrnn
