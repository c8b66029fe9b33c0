// The `mkl` engine: products by cblas gemm_batch, or by packed GEMM where that pays; activations by VML.
#pragma once

#include <mkl_vml.h>

#include <vector>

#include "engines/mkl_calls.h"
#include "engines/plain.h"
#include "functions.h"

namespace mklrnn {
namespace {

template <class Single, class Double>
constexpr auto by_dtype(Single single, Double twice) {
  if constexpr (kSingle) return single;
  else return twice;
}

constexpr auto gemm_batch = by_dtype(cblas_sgemm_batch_64, cblas_dgemm_batch_64);
constexpr auto gemm_pack_size = by_dtype(cblas_sgemm_pack_get_size_64, cblas_dgemm_pack_get_size_64);
constexpr auto gemm_pack = by_dtype(cblas_sgemm_pack_64, cblas_dgemm_pack_64);
constexpr auto gemm_compute = by_dtype(cblas_sgemm_compute_64, cblas_dgemm_compute_64);
constexpr auto vml_exp = by_dtype(vmsExp_64, vmdExp_64);
constexpr auto vml_tanh = by_dtype(vmsTanh_64, vmdTanh_64);

void vml_math(Math function, void* data, i64 count) {
  constexpr MKL_INT64 kMode = VML_LA | VML_FTZDAZ_CURRENT | VML_ERRMODE_IGNORE;
  const OneThread guard;
  real* const values = static_cast<real*>(data);
  if (function == Math::tanh) return vml_tanh(count, values, values, kMode);
  if (function == Math::exp) return vml_exp(count, values, values, kMode);
  map_vectors(values, count, [](Vec x) {
    return x < kSigmoidLow<Vec> ? splat(kInfinity<Vec>) : x > 40 ? splat(-40) : -x;
  });
  vml_exp(count, values, values, kMode);
  map_vectors(values, count, [](Vec e) { return 1 / (1 + e); });
}

// Products for one call of gemm_batch. No two may add to the same memory.
class Batch {
 public:
  void add(CBLAS_TRANSPOSE left_form, const EvenRows& left, CBLAS_TRANSPOSE right_form, const real* right,
           MKL_INT64 right_stride, real* out, MKL_INT64 out_stride, i64 m, i64 n, i64 k, bool accumulate) {
    if (size_ == kCapacity) run();
    const int i = size_++;
    left_forms_[i] = left_form;
    lefts_[i] = left.data;
    left_strides_[i] = left.stride;
    right_forms_[i] = right_form;
    rights_[i] = right;
    right_strides_[i] = right_stride;
    outs_[i] = out;
    out_strides_[i] = out_stride;
    m_[i] = m;
    n_[i] = n;
    k_[i] = k;
    alphas_[i] = 1;
    betas_[i] = accumulate;
    group_sizes_[i] = 1;
  }

  void run() {
    if (size_)
      gemm_batch(CblasRowMajor, left_forms_, right_forms_, m_, n_, k_, alphas_, lefts_, left_strides_,
                 rights_, right_strides_, betas_, outs_, out_strides_, size_, group_sizes_);
    size_ = 0;
  }

 private:
  static constexpr int kCapacity = 8;
  int size_ = 0;
  CBLAS_TRANSPOSE left_forms_[kCapacity], right_forms_[kCapacity];
  const real *lefts_[kCapacity], *rights_[kCapacity];
  real *outs_[kCapacity], alphas_[kCapacity], betas_[kCapacity];
  MKL_INT64 left_strides_[kCapacity], right_strides_[kCapacity], out_strides_[kCapacity];
  MKL_INT64 m_[kCapacity], n_[kCapacity], k_[kCapacity], group_sizes_[kCapacity];
};

i64 scratch_bytes(Span<const Sum> sums, i64 count) {
  i64 bytes = 0;
  for (const Sum& sum : sums) {
    bytes += EvenRows::bytes(count, sum.factors[0].matrix->columns);
    for (const Factor& factor : sum.factors) bytes += EvenRows::bytes(count, factor.matrix->rows);
  }
  return bytes;
}

class MklEngine : public VectorEngine {
 public:
  constexpr MklEngine() : VectorEngine(48, vml_math) {}

  i64 packed_bytes(const Matrix& matrix) const override {
    // Otherwise MKL packs inside each call, or reads a wide matrix where it lies, at two thirds of the speed.
    // Its buffer takes megabytes at least.
    const Usage usage = matrix.usage;
    if (usage.calls < (usage.rows > 64 ? 2 : 4) || usage.rows < 2 || matrix.rows * matrix.columns < 64 * 64)
      return 0;
    if (matrix.rows > kDeep) return 0;
    const OneThread guard;
    return gemm_pack_size(CblasBMatrix, usage.rows, matrix.columns, matrix.rows);
  }

  void pack(const Matrix& matrix) const override {
    const OneThread guard;
    gemm_pack(CblasRowMajor, CblasBMatrix, transposition(matrix), matrix.usage.rows, matrix.columns,
              matrix.rows, 1, reals(matrix.data), leading(matrix), reals(matrix.packed));
  }

  void multiply_shallow(Span<const Sum> sums, i64 count, bool) const override {
    const OneThread guard;
    Arena arena(thread_scratch().reserve(scratch_bytes(sums, count)));
    std::vector<EvenRows> outs;
    i64 rounds = 0;
    for (const Sum& sum : sums) {
      outs.emplace_back(sum.rows, count, sum.factors[0].matrix->columns, arena);
      if (sum.accumulate) outs.back().gather();
      rounds = max(rounds, sum.factors.size);
    }
    // Each round takes one factor of every sum.
    for (i64 round = 0; round < rounds; ++round) {
      Batch batch;
      for (i64 n = 0; n < sums.size; ++n) {
        if (round >= sums[n].factors.size) continue;
        const Matrix& matrix = *sums[n].factors[round].matrix;
        const EvenRows left(sums[n].factors[round].left, count, matrix.rows, arena);
        const bool accumulate = sums[n].accumulate || round;
        left.gather();
        if (matrix.packed)
          gemm_compute(CblasRowMajor, CblasNoTrans, CblasPacked, count, matrix.columns, matrix.rows,
                       left.data, left.stride, reals(matrix.packed), leading(matrix), accumulate,
                       outs[n].data, outs[n].stride);
        else
          batch.add(CblasNoTrans, left, transposition(matrix), reals(matrix.data), leading(matrix),
                    outs[n].data, outs[n].stride, count, matrix.columns, matrix.rows, accumulate);
      }
      batch.run();
    }
    for (const EvenRows& out : outs) out.scatter();
  }

  void outer_shallow(const Sum& sum, i64 count) const override {
    const OneThread guard;
    Arena arena(thread_scratch().reserve(scratch_bytes({&sum, 1}, count)));
    const EvenRows right(sum.rows, count, sum.factors[0].matrix->columns, arena);
    right.gather();
    for (const Factor& factor : sum.factors) {
      const Matrix& matrix = *factor.matrix;
      const EvenRows left(factor.left, count, matrix.rows, arena);
      left.gather();
      Batch batch;  // of one, since the blocks of a gradient may overlap
      batch.add(CblasTrans, left, CblasNoTrans, right.data, right.stride, reals(matrix.data), leading(matrix),
                matrix.rows, matrix.columns, count, sum.accumulate);
      batch.run();
    }
  }
};

// mkl_formats.h has those for other formats.
template <class Format>
class EngineIn : public MklEngine {};

}  // namespace

// Keeps MKL from loading an OpenMP runtime. It has no effect once MKL has been used.
MKLRNN_EXPORT void mklrnn_use_sequential_mkl() { mkl_set_threading_layer(MKL_THREADING_SEQUENTIAL); }

}  // namespace mklrnn
