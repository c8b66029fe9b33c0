// What every call of MKL needs. Only its _64 entry points are used, since they mean the same under every
// MKL_INTERFACE_LAYER.
#pragma once

#include <mkl_cblas.h>
#include <mkl_service.h>
#include <string.h>

#include "engines/vector_engine.h"

namespace mklrnn {

// Threads are the loop's business. The setting is per thread, so the process's own use of MKL keeps its.
class OneThread {
 public:
  OneThread() : before_(mkl_set_num_threads_local(1)) {}
  ~OneThread() { mkl_set_num_threads_local(before_); }

 private:
  int before_;
};

// Rows as BLAS wants them, a fixed distance apart: where they lie, or else in a copy.
class EvenRows {
 public:
  real* data;
  MKL_INT64 stride;

  EvenRows(Rows rows, i64 count, i64 width, Arena& arena)
      : rows_(rows), count_(count), bytes_(width * sizeof(real)) {
    const i64 gap = count > 1 ? rows[1] - rows[0] : bytes_;
    copied_ = gap < bytes_;
    for (i64 r = 2; r < count && !copied_; ++r) copied_ = rows[r] - rows[r - 1] != gap;
    stride = (copied_ ? padded_stride(bytes_) : gap) / sizeof(real);
    data = copied_ ? arena.take<real>(count * stride) : reals(rows[0]);
  }

  static i64 bytes(i64 count, i64 width) { return count * padded_stride(width * sizeof(real)); }

  void gather() const {
    for (i64 r = 0; copied_ && r < count_; ++r) memcpy(data + r * stride, rows_[r], bytes_);
  }
  void scatter() const {
    for (i64 r = 0; copied_ && r < count_; ++r) memcpy(rows_[r], data + r * stride, bytes_);
  }

 private:
  Rows rows_;
  i64 count_, bytes_;
  bool copied_;
};

inline CBLAS_TRANSPOSE transposition(const Matrix& matrix) {
  return matrix.column_stride == 1 ? CblasNoTrans : CblasTrans;
}

inline MKL_INT64 leading(const Matrix& matrix) {
  return matrix.column_stride == 1 ? max(matrix.row_stride, matrix.columns)
                                   : max(matrix.column_stride, matrix.rows);
}

}  // namespace mklrnn
