// The `mkl` engine in bfloat16 and int8. MKL uses AMX for both where the processor has it.
#pragma once

#include <memory>

#include "engines/bfloat16.h"
#include "engines/int8.h"
#include "engines/mkl_engine.h"

namespace mklrnn {
namespace {

// The left side is converted so many rows at a time. A matrix is packed as if for that many, and serves any.
constexpr i64 kMklRows = 192;

// A side of a product as MKL takes it. `form` may be CblasPacked.
struct MklSide {
  const void* numbers;
  MKL_INT64 form, stride, rows, columns;

  CBLAS_TRANSPOSE transposition() const { return CBLAS_TRANSPOSE(form); }
  MklSide packed_at(const void* memory) const { return {memory, CblasPacked, stride, rows, columns}; }
};

template <class Format>
struct Mkl;

template <>
struct Mkl<Bfloat16> {
  static i64 packed_bytes(i64 rows, i64 columns) {
    return cblas_gemm_bf16bf16f32_pack_get_size_64(CblasBMatrix, kMklRows, columns, rows);
  }

  static void pack(const MklSide& right, char* to) {
    cblas_gemm_bf16bf16f32_pack_64(CblasRowMajor, CblasBMatrix, right.transposition(), kMklRows,
                                   right.columns, right.rows, static_cast<const MKL_BF16*>(right.numbers),
                                   right.stride, reinterpret_cast<MKL_BF16*>(to));
  }

  // `count` lines of `length` reals, which start at line_at(i), in the scratch for a `Purpose`.
  template <class Purpose, class LineAt>
  static MklSide rounded(i64 count, i64 length, LineAt line_at) {
    const i64 stride = padded_stride(round_up(length, kLanes) * sizeof(MKL_BF16)) / sizeof(MKL_BF16);
    const auto numbers =
        reinterpret_cast<MKL_BF16*>(thread_scratch<Purpose>().reserve(count * stride * sizeof(MKL_BF16)));
    for (i64 i = 0; i < count; ++i) Bfloat16::round(line_at(i), length, numbers + i * stride);
    return {numbers, CblasNoTrans, stride, count, length};
  }

  static MklSide rounded(const Matrix& matrix, Range rows, Range columns) {
    if (matrix.column_stride == 1)
      return rounded<MklSide>(rows.size, columns.size,
                              [&](i64 k) { return &matrix.at<real>(rows.first + k, columns.first); });
    const MklSide transposed = rounded<MklSide>(
        columns.size, rows.size, [&](i64 j) { return &matrix.at<real>(rows.first, columns.first + j); });
    return {transposed.numbers, CblasTrans, transposed.stride, rows.size, columns.size};
  }

  // out (+)= left * right, where `left` may be transposed.
  static void gemm(const MklSide& left, const MklSide& right, real* out, i64 stride, bool accumulate) {
    const auto a = static_cast<const MKL_BF16*>(left.numbers),
               b = static_cast<const MKL_BF16*>(right.numbers);
    if (right.form == CblasPacked)
      cblas_gemm_bf16bf16f32_compute_64(CblasRowMajor, left.form, right.form, left.rows, right.columns,
                                        right.rows, 1, a, left.stride, b, right.stride, accumulate, out,
                                        stride);
    else
      cblas_gemm_bf16bf16f32_64(CblasRowMajor, left.transposition(), right.transposition(), left.rows,
                                right.columns, right.rows, 1, a, left.stride, b, right.stride, accumulate,
                                out, stride);
  }

  // out[:count] (+)= left[:count, first:] * right, where `right` starts at row `first` of `matrix`.
  static void multiply(Rows left, i64 first, const MklSide& right, const Matrix& /*matrix*/, Rows out,
                       i64 count, bool accumulate) {
    Arena arena(thread_scratch().reserve(EvenRows::bytes(count, right.columns)));
    const EvenRows sums(out, count, right.columns, arena);
    if (accumulate) sums.gather();
    gemm(rounded<Mkl>(count, right.rows, [&](i64 i) { return reals(left[i]) + first; }), right, sums.data,
         sums.stride, accumulate);
    sums.scatter();
  }
};

template <>
struct Mkl<Int8> {
  static i64 packed_bytes(i64 rows, i64 columns) {
    return cblas_gemm_s8u8s32_pack_get_size_64(CblasBMatrix, kMklRows, columns, rows);
  }

  static void pack(const MklSide& right, char* to) {
    cblas_gemm_s8u8s32_pack_64(CblasRowMajor, CblasBMatrix, right.transposition(), kMklRows, right.columns,
                               right.rows, right.numbers, right.stride, to);
  }

  // Where MKL saturates, a row goes as two whose numbers are at most 128, and their sums are added.
  static void multiply(Rows left, i64 first, const MklSide& right, const Matrix& matrix, Rows out, i64 count,
                       bool accumulate) {
    static const int kHalves = saturates() ? 2 : 1;
    const i64 depth = right.rows, columns = right.columns, stride = padded_stride(depth);
    uint8* numbers;
    int* sums;
    measure_and_place(thread_scratch(), [&](Arena& arena) {
      numbers = arena.take<uint8>(kHalves * count * stride);
      sums = arena.take<int>(kHalves * count * columns);
    });
    real scales[kMklRows];
    for (i64 i = 0; i < count; ++i) {
      uint8 *const row = numbers + i * stride, *const other = row + count * stride;
      scales[i] = quantise<128>(reals(left[i]) + first, depth, matrix.row_scales + first, row);
      for (i64 k = 0; kHalves == 2 && k < depth; ++k) row[k] -= other[k] = row[k] / 2;
    }
    gemm(numbers, stride, -128 / kHalves, kHalves * count, right, sums);
    for (i64 i = 0; i < count; ++i) {
      const int* const own = sums + i * columns;
      real* const to = reals(out[i]);
      for_vectors(
          columns, MKLRNN_BODY {
            const Ints sum =
                load(own + j, lanes) + (kHalves == 2 ? load(own + count * columns + j, lanes) : Ints{});
            const Vec scale = load(matrix.column_scales + j, lanes) * scales[i];
            store(to + j, convert<real>(sum) * scale + (accumulate ? load(to + j, lanes) : Vec{}), lanes);
          });
    }
  }

 private:
  static void gemm(const uint8* left, i64 stride, int offset, i64 count, const MklSide& right, int* sums) {
    const MKL_INT32 zero = 0;
    cblas_gemm_s8u8s32_compute_64(CblasRowMajor, CblasNoTrans, right.form, CblasFixOffset, count,
                                  right.columns, right.rows, 1, left, stride, offset, right.numbers,
                                  right.stride, 0, 0, sums, right.columns, &zero);
  }

  // Without VNNI it adds pairs of products in 16 bits. Its settings decide that as much as the processor
  // does.
  static bool saturates() {
    constexpr i64 kSize = 64;
    const std::vector<uint8> largest(kSize * kSize, 255), weights(kSize * kSize, 127);
    const MklSide right = {weights.data(), CblasNoTrans, kSize, kSize, kSize};
    Scratch memory;
    char* const packed = memory.reserve(packed_bytes(kSize, kSize));
    pack(right, packed);
    std::vector<int> sums(kSize * kSize);
    for (const i64 count : {i64(1), kSize}) {
      gemm(largest.data(), kSize, -128, count, right.packed_at(packed), sums.data());
      if (sums[0] != kSize * 127 * 127) return true;
    }
    return false;
  }
};

// A frozen matrix in MKL's packed form, which cannot be cut.
template <class Format>
class KeptIn final : public Kept {
 public:
  static constexpr bool kHoldsOneStrip = true;

  static Kept* of(const Matrix& matrix) { return new KeptIn(matrix); }

  void multiply(Rows left, Rows out, i64 count, Range, bool accumulate, bool) const override {
    // MKL sums floats in another order in a few rows, or in a few that are left over. A sequence's bits must
    // not depend on the batch, so the last row is repeated up to a multiple of this.
    constexpr i64 kUnit = std::is_same_v<Format, Bfloat16> ? 8 : 1;
    const OneThread guard;
    for_slabs<Format>(matrix_.rows, [&](i64 number, Range slab) {
      for_parts(round_up(count, kUnit), kMklRows, kUnit, [&](Range rows) {
        char *lefts[kMklRows], *outs[kMklRows];
        for (i64 i = 0; i < rows.size; ++i) {
          const i64 row = min(rows.first + i, count - 1);
          lefts[i] = left[row], outs[i] = out[row];
        }
        Mkl<Format>::multiply(lefts, slab.first, slabs_[number], matrix_, outs, rows.size,
                              accumulate || number);
      });
    });
  }

 private:
  explicit KeptIn(const Matrix& matrix) : matrix_(matrix) {
    const OneThread guard;
    for_slabs<Format>(matrix.rows, [&](i64, Range slab) {
      const MklSide right = {&matrix.at<typename Format::Given>(slab.first, 0), transposition(matrix),
                             leading(matrix), slab.size, matrix.columns};
      // MKL asks for megabytes more than it fills, which cost nothing in small pages.
      void* block;
      if (posix_memalign(&block, kPage, Mkl<Format>::packed_bytes(slab.size, matrix.columns)))
        throw std::bad_alloc();
      memory_.push_back(Block(static_cast<char*>(block), free));
      Mkl<Format>::pack(right, memory_.back().get());
      slabs_.push_back(right.packed_at(block));
    });
  }

  using Block = std::unique_ptr<char, void (*)(void*)>;

  const Matrix matrix_;
  std::vector<Block> memory_;
  std::vector<MklSide> slabs_;
};

// For training: large products round their operands as they come.
template <>
class EngineIn<Bfloat16> : public MklEngine {
  using Calls = Mkl<Bfloat16>;

 public:
  i64 packed_bytes(const Matrix& matrix) const override {
    if (!is_large(matrix)) return MklEngine::packed_bytes(matrix);
    const OneThread guard;
    return matrix.rows > kDeep ? 0 : Calls::packed_bytes(matrix.rows, matrix.columns);
  }

  void pack(const Matrix& matrix) const override {
    if (!is_large(matrix)) return MklEngine::pack(matrix);
    const OneThread guard;
    Calls::pack(Calls::rounded(matrix, {0, matrix.rows}, {0, matrix.columns}), matrix.packed);
  }

  void multiply_shallow(Span<const Sum> sums, i64 count, bool backwards) const override {
    for (const Sum& sum : sums)
      for (i64 i = 0; i < sum.factors.size; ++i) {
        const Sum term = {sum.rows, {&sum.factors[i], 1}, sum.accumulate || i > 0};
        const Matrix& matrix = *sum.factors[i].matrix;
        // Rounding a matrix takes longer than its product with a few rows.
        if (is_large(matrix) && (matrix.packed || count > 8)) multiply_rounded(term, count);
        else MklEngine::multiply_shallow({&term, 1}, count, backwards);
      }
  }

  void outer_shallow(const Sum& sum, i64 count) const override {
    const i64 columns = sum.factors[0].matrix->columns;
    if (!is_worth_rounding(count, sum.factors[0].matrix->rows, columns))
      return MklEngine::outer_shallow(sum, count);
    const OneThread guard;
    for_parts(count, kBlockDepth, 1, [&](Range tokens) {
      const auto rows_of = [&](Rows rows) { return [=](i64 k) { return reals(rows[tokens.first + k]); }; };
      const MklSide right = Calls::rounded<MklSide>(tokens.size, columns, rows_of(sum.rows));
      for (const Factor& factor : sum.factors) {
        const Matrix& matrix = *factor.matrix;
        const MklSide left = Calls::rounded<Calls>(tokens.size, matrix.rows, rows_of(factor.left));
        Calls::gemm({left.numbers, CblasTrans, left.stride, matrix.rows, tokens.size}, right,
                    reals(matrix.data), leading(matrix), sum.accumulate || tokens.first);
      }
    });
  }

 private:
  // A matrix that is used once is rounded so many rows at a time.
  static constexpr i64 kBlockDepth = 512;

  static bool is_large(const Matrix& matrix) {
    return is_worth_rounding(matrix.rows, matrix.rows, matrix.columns);
  }

  static void multiply_rounded(const Sum& sum, i64 count) {
    const OneThread guard;
    const Matrix& matrix = *sum.factors[0].matrix;
    for_parts(matrix.rows, matrix.packed ? matrix.rows : kBlockDepth, 1, [&](Range terms) {
      const MklSide right =
          matrix.packed ? MklSide{matrix.packed, CblasPacked, leading(matrix), matrix.rows, matrix.columns}
                        : Calls::rounded(matrix, terms, {0, matrix.columns});
      Calls::multiply(sum.factors[0].left, terms.first, right, matrix, sum.rows, count,
                      sum.accumulate || terms.first);
    });
  }
};

}  // namespace
}  // namespace mklrnn
