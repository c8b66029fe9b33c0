// The primitives of cell/primitives/algebra.py, for one token. Matrices are in C order, and a size is an i64
// or a Literal. `lapack` is the address of the routine that takes large matrices, in Fortran's order.
#pragma once

#include "vector.h"

namespace mklrnn::routines {

// Loops over so few numbers are unrolled, and take one at a time, so that a matrix can be registers.
template <class Size>
constexpr bool kIsFew = false;
template <i64 N>
constexpr bool kIsFew<Literal<N>> = N <= 6;

#define MKLRNN_EACH(i) [&](i64 i) __attribute__((always_inline))

// Calls body(i) from `first` up to `stop`, which is at most `n`.
template <class Size, class Body>
MKLRNN_INLINE void for_range(Size n, i64 first, i64 stop, Body body) {
  if constexpr (kIsFew<Size>) {
    MKLRNN_UNROLL
    for (i64 i = 0; i < i64(n); ++i)
      if (i >= first && i < stop) body(i);
  } else {
    for (i64 i = first; i < stop; ++i) body(i);
  }
}

// Calls body(column, lanes) for a row of T, from the column `first` on.
template <class T, class Size, class Body>
MKLRNN_INLINE void for_columns(Size width, i64 first, Body body) {
  if constexpr (kIsFew<Size>) for_range(width, first, width, MKLRNN_EACH(j) { body(j, Whole<1>{}); });
  else for_lanes<kMaxLanes<T>>(width - first, MKLRNN_BODY { body(first + j, lanes); });
}

// The sum over k in `range` of weights[k * stride] times row k of `rows`, of which there are n.
template <class T, class Rows, class Width>
struct Combination {
  const T* weights;
  i64 stride;
  const T* rows;
  Rows n;
  Width width;
  Range range;

  // to = (from - the sum) * scale, from the column `first` on.
  MKLRNN_INLINE void subtract(T* to, const T* from, i64 first, T scale) const {
    if constexpr (!kIsFew<Width>) {  // four sums at a time hide the latency of each
      constexpr Whole<kMaxLanes<T>> lanes;
      for (; first + 4 * lanes.count <= width; first += 4 * lanes.count) {
        const auto each = [&](auto body)
                              __attribute__((always_inline)) { for_range(Literal<4>{}, 0, 4, body); };
        Vector<T, lanes.count> sums[4];
        each(MKLRNN_EACH(v) { sums[v] = load(from + first + v * lanes.count, lanes); });
        for (const i64 k : range) {
          const T *const row = rows + k * width + first, weight = weights[k * stride];
          each(MKLRNN_EACH(v) { sums[v] -= weight * load(row + v * lanes.count, lanes); });
        }
        each(MKLRNN_EACH(v) { store(to + first + v * lanes.count, sums[v] * scale, lanes); });
      }
    }
    for_columns<T>(
        width, first, MKLRNN_BODY {
          auto sum = load(from + j, lanes);
          for_range(
              n, range.first, range.stop(),
              MKLRNN_EACH(k) { sum -= weights[k * stride] * load(rows + k * width + j, lanes); });
          store(to + j, sum * scale, lanes);
        });
  }
};

constexpr i64 kLarge = 64;  // rows

template <class... Arguments>
void fortran(i64 routine, Arguments*... arguments) {
  reinterpret_cast<void (*)(Arguments*...)>(routine)(arguments...);
}

MKLRNN_INLINE void fail_unless(bool holds, Status fault, Tools& tools) {
  if (__builtin_expect(!holds, 0) && tools.status == kDone) tools.status = fault;
}

template <class T, class Rows, class Width>
MKLRNN_INLINE void check_finite(const T* x, Rows n, Width width, Tools& tools) {
  T zero = 0;
  if constexpr (kIsFew<Rows> && kIsFew<Width>) {
    for_range(
        n, 0, n,
        MKLRNN_EACH(i) { for_range(width, 0, width, MKLRNN_EACH(j) { zero += x[i * width + j] * 0; }); });
  } else {
    Vector<T> zeros = {};
    for_lanes<kMaxLanes<T>>(n * width, MKLRNN_BODY { zeros += load(x + j, lanes) * 0; });
    zero = total(zeros);
  }
  fail_unless(zero == 0, kNotFinite, tools);
}

template <class T, class Rows, class Width>
MKLRNN_INLINE void copy_matrix(T* to, const T* from, Rows n, Width width) {
  for_range(
      n, 0, n, MKLRNN_EACH(i) {
        for_columns<T>(
            width, 0, MKLRNN_BODY { store(to + i * width + j, load(from + i * width + j, lanes), lanes); });
      });
}

template <class T>
bool large_cholesky(T* u, const T* a, int n, i64 potrf) {
  int fault;
  copy_matrix(u, a, i64(n), i64(n));
  fortran(potrf, "L", &n, u, &n, &fault);
  for (i64 i = 0; i < n; ++i) __builtin_memset(u + i * n, 0, i * sizeof(T));
  return !fault;
}

template <class T, class Size>
MKLRNN_INLINE void cholesky(T* u, const T* a, Size n, bool gives_nan, i64 lapack, Tools& tools) {
  check_finite(a, n, n, tools);
  bool is_definite = n < kLarge || large_cholesky(u, a, n, lapack);
  if (n < kLarge)
    for_range(
        n, 0, n, MKLRNN_EACH(i) {
          T pivot = a[i * n + i];
          for_range(n, 0, i, MKLRNN_EACH(k) { pivot -= u[k * n + i] * u[k * n + i]; });
          is_definite &= pivot > 0;
          const T root = sizeof(T) == 4 ? __builtin_sqrtf(pivot) : __builtin_sqrt(pivot);
          Combination<T, Size, Size>{u + i, n, u, n, n, {0, i}}.subtract(u + i * n, a + i * n, i + 1,
                                                                         1 / root);
          for_range(n, 0, i, MKLRNN_EACH(j) { u[i * n + j] = 0; });
          u[i * n + i] = root;
        });
  fail_unless(is_definite || gives_nan, kNotPositiveDefinite, tools);
  if (!is_definite && gives_nan)
    for_range(
        n, 0, n,
        MKLRNN_EACH(i) { for_range(n, 0, n, MKLRNN_EACH(j) { u[i * n + j] = __builtin_nan(""); }); });
}

template <class T, class Size>
MKLRNN_INLINE void swap_rows(T* x, i64 one, i64 other, Size width) {
  for_columns<T>(
      width, 0, MKLRNN_BODY {
        const auto kept = load(x + one * width + j, lanes);
        store(x + one * width + j, load(x + other * width + j, lanes), lanes);
        store(x + other * width + j, kept, lanes);
      });
}

template <class T>
void transpose_in_place(T* x, i64 n) {
  for (i64 strip = 0; strip < n; strip += 8)
    for (i64 i = strip; i < n; ++i)
      for (i64 j = strip; j < min(strip + 8, i); ++j) {
        const T kept = x[i * n + j];
        x[i * n + j] = x[j * n + i];
        x[j * n + i] = kept;
      }
}

template <class T>
void large_lu(T* f, int n, i64 getrf) {
  T* const swaps = f + i64(n) * n;
  int fault, row;
  transpose_in_place(f, n);
  fortran(getrf, &n, &n, f, &n, swaps, &fault);
  transpose_in_place(f, n);
  for (i64 k = n - 1; k >= 0; --k) {
    __builtin_memcpy(&row, reinterpret_cast<char*>(swaps) + k * sizeof row, sizeof row);
    swaps[k] = row - 1;
  }
}

template <class T, class Size>
MKLRNN_INLINE void lu(T* f, const T* a, Size n, i64 lapack, Tools&) {
  copy_matrix(f, a, n, n);
  if (n >= kLarge) return large_lu(f, n, lapack);
  for_range(
      n, 0, n, MKLRNN_EACH(k) {
        i64 best = k;
        for_range(
            n, k + 1, n, MKLRNN_EACH(i) {
              if (__builtin_fabs(f[i * n + k]) > __builtin_fabs(f[best * n + k])) best = i;
            });
        f[n * n + k] = best;
        if (best != k) swap_rows(f, k, best, n);
        if (f[k * n + k] == 0) return;
        for_range(
            n, k + 1, n, MKLRNN_EACH(i) {
              T* const row = f + i * n;
              row[k] /= f[k * n + k];
              Combination<T, Size, Size>{row, 1, f, n, n, {k, 1}}.subtract(row, row, k + 1, 1);
            });
      });
}

template <class T>
void large_substitute(T* x, const T* a, int n, int width, const char* triangle, const char* diagonal,
                      i64 trsm) {
  const T one = 1;
  if (width == 1) fortran(trsm, "L", triangle, "T", diagonal, &n, &width, &one, a, &n, x, &n);
  else if (width) fortran(trsm, "R", triangle, "N", diagonal, &width, &n, &one, a, &n, x, &width);
}

template <class T, class Rows, class Width>
MKLRNN_INLINE void substitute(T* x, const T* a, const T* b, Rows n, Width width, bool is_lower,
                              bool has_unit_diagonal, i64 lapack, Tools& tools) {
  if (n >= kLarge) {
    for (i64 i = 0; i < n; ++i) fail_unless(has_unit_diagonal || a[i * n + i] != 0, kSingular, tools);
    if (x != b) copy_matrix(x, b, n, width);
    return large_substitute(x, a, n, width, is_lower ? "U" : "L", has_unit_diagonal ? "U" : "N", lapack);
  }
  for_range(
      n, 0, n, MKLRNN_EACH(step) {
        const i64 i = is_lower ? step : n - 1 - step;
        const T pivot = has_unit_diagonal ? 1 : a[i * n + i];
        fail_unless(pivot != 0, kSingular, tools);
        const Combination<T, Rows, Width> known = {a + i * n, 1, x, n, width, {is_lower ? 0 : i + 1, step}};
        known.subtract(x + i * width, b + i * width, 0, 1 / pivot);
      });
}

template <class T, class Rows, class Width>
MKLRNN_INLINE void solve_triangular(T* x, const T* a, const T* b, Rows n, Width width, bool checks,
                                    bool is_lower, i64 lapack, Tools& tools) {
  if (checks) check_finite(a, n, n, tools), check_finite(b, n, width, tools);
  substitute(x, a, b, n, width, is_lower, false, lapack, tools);
}

template <class T, class Rows, class Width>
MKLRNN_INLINE void solve(T* x, const T* a, const T* b, const T* f, Rows n, Width width, bool checks,
                         i64 lapack, Tools& tools) {
  if (checks) check_finite(a, n, n, tools), check_finite(b, n, width, tools);
  copy_matrix(x, b, n, width);
  for_range(
      n, 0, n, MKLRNN_EACH(k) {
        if (f[n * n + k] != k) swap_rows(x, k, i64(f[n * n + k]), width);
      });
  substitute(x, f, x, n, width, true, true, lapack, tools);
  substitute(x, f, x, n, width, false, false, lapack, tools);
}

// The exponent is kept apart, so that only the result can overflow.
template <class T, class Size>
MKLRNN_INLINE void det(T* result, const T*, const T* f, Size n, i64, Tools&) {
  double product = 1;
  int exponent = 0;
  for (i64 k = 0; k < n; ++k) {
    int own;
    product = __builtin_frexp(product * (f[n * n + k] == k ? f[k * n + k] : -f[k * n + k]), &own);
    exponent += own;
  }
  *result = __builtin_ldexp(product, exponent);
}

}  // namespace mklrnn::routines
