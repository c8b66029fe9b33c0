// The primitives of cell/primitives/routines.py, for one token. Arrays are in C order.
#pragma once

#include "costs.h"
#include "engines/dense.h"

namespace mklrnn::routines {

// A bad index ends the call.
MKLRNN_INLINE bool is_valid(i64 index, i64 length, Tools& tools) {
  if (index >= -length && index < length) return true;
  if (tools.status == kDone) {
    tools.status = kBadIndex;
    tools.index = index;
    tools.length = length;
  }
  return false;
}

// Calls body(place in the table, place among the values) for a table of (outer, length, inner), an index of
// (outer, count) and values of (outer, count, inner). A bad index is never followed.
template <class Body>
MKLRNN_INLINE void for_indices(const i64* index, i64 outer, i64 length, i64 count, i64 inner, Tools& tools,
                               Body body) {
  for (i64 a = 0, k = 0; a < outer; ++a)
    for (i64 end = k + count; k < end; ++k) {
      const i64 i = index[k];
      if (is_valid(i, length, tools)) body((a * length + (i < 0 ? i + length : i)) * inner, k * inner);
    }
}

// Whether a row is best taken a number at a time.
MKLRNN_INLINE bool is_few(i64 width) { return __builtin_constant_p(width) ? width <= 8 : width == 1; }

template <class T>
MKLRNN_INLINE void copy_row(T* to, const T* from, i64 width) {
  if (is_few(width)) unrolled_lanes<1>(width, MKLRNN_BODY { store(to + j, load(from + j, lanes), lanes); });
  else for_lanes<kMaxLanes<T>>(width, MKLRNN_BODY { store(to + j, load(from + j, lanes), lanes); });
}

template <class T>
MKLRNN_INLINE void take(T* values, const T* table, const i64* index, i64 outer, i64 length, i64 count,
                        i64 inner, Tools& tools) {
  for_indices(index, outer, length, count, inner, tools,
              [=](i64 there, i64 here) { copy_row(values + here, table + there, inner); });
}

// The table may be of a wider type.
template <class Sum, class T>
MKLRNN_INLINE void put(Sum* table, const T* values, const i64* index, i64 outer, i64 length, i64 count,
                       i64 inner, Tools& tools) {
  for_indices(index, outer, length, count, inner, tools, [=](i64 there, i64 here) {
    Sum* const to = table + there;
    const T* const from = values + here;
    if (is_few(inner))
      unrolled_lanes<1>(inner, MKLRNN_BODY { add_to(to + j, load(from + j, lanes), lanes); });
    else for_lanes<kMaxLanes<T>>(inner, MKLRNN_BODY { add_to(to + j, load(from + j, lanes), lanes); });
  });
}

// In these two, `table` may be `old` itself.
template <class T>
MKLRNN_INLINE void scatter(T* table, const T* old, const i64* index, const T* values, i64 outer, i64 length,
                           i64 count, i64 inner, Tools& tools) {
  if (table != old) copy_row(table, old, outer * length * inner);
  for_indices(index, outer, length, count, inner, tools,
              [=](i64 there, i64 here) { copy_row(table + there, values + here, inner); });
}

template <class T>
MKLRNN_INLINE void scatter_add(T* table, const T* old, const i64* index, const T* values, i64 outer,
                               i64 length, i64 count, i64 inner, Tools& tools) {
  if (table != old) copy_row(table, old, outer * length * inner);
  put(table, values, index, outer, length, count, inner, tools);
}

template <class T>
void cumsum(T* sums, const T* x, i64 outer, i64 length, i64 inner, bool backwards, Tools&) {
  const auto zero = [] {
    if constexpr (kIsFloat<T>) return 0.0;
    else return T{};
  };
  const i64 step = backwards ? -inner : inner;
  for (i64 a = 0; a < outer; ++a)
    for (i64 j = 0; j < inner; ++j) {
      auto sum = zero();
      for (i64 i = 0, at = (a * length + (backwards ? length - 1 : 0)) * inner + j; i < length;
           ++i, at += step)
        sums[at] = sum += x[at];
    }
}

template <class T>
void cumprod(T* products, const T* x, i64 outer, i64 length, i64 inner, Tools&) {
  for (i64 at = 0, a = 0; a < outer; ++a)
    for (i64 i = 0; i < length * inner; ++i, ++at)
      products[at] = i < inner ? x[at] : products[at - inner] * x[at];
}

// `arrays` are the result, the test and the arguments. Nothing is called after a fault.
template <int kArrays, int kForm>
void call(i64 function, void* const (&arrays)[kArrays], i64 bytes, const long (&form)[kForm], Tools& tools) {
  if (tools.status != kDone || !*static_cast<uint8*>(arrays[1])) __builtin_memset(arrays[0], 0, bytes);
  else if (!tools.call_python(function, arrays, form)) tools.status = kCancelled;
}

inline void matmul(real* out, real* left, real* right, i64 outer, i64 rows, i64 depth, i64 columns,
                   Tools& tools) {
  if (!depth) __builtin_memset(out, 0, outer * rows * columns * sizeof(real));
  if (!depth || !outer) return;
  const MatrixBatch x = MatrixBatch::in_c_order(left, outer, rows, depth),
                    y = MatrixBatch::in_c_order(right, outer, depth, columns);
  const MatrixBatch result = MatrixBatch::in_c_order(out, outer, rows, columns);
  const i64 parts = threads_for(result.volume() * depth, kWorthAPart, tools.threads);
  const Blocks blocks(result, parts, tools.engine->column_unit);
  tools.workers->for_each_part(parts, parts, [&](i64 part) {
    blocks.visit(share(blocks.count(), part, parts), [&](i64 matrix, Range down, Range across) {
      const Range all = {0, depth};
      multiply_block(*tools.engine, result.block(matrix, down, across), x.block(matrix, down, all),
                     y.block(matrix, all, across), false);
    });
  });
}

// In the float that is not the engine's.
template <class T>
void matmul(T* out, T* left, T* right, i64 outer, i64 rows, i64 depth, i64 columns, Tools&) {
  for (i64 i = 0; i < outer * rows; ++i)
    for_lanes<kMaxLanes<T>>(
        columns, MKLRNN_BODY {
          Vector<T> sum = {};
          for (i64 k = 0; k < depth; ++k)
            sum += left[i * depth + k] * load(right + (i / rows * depth + k) * columns + j, lanes);
          store(out + i * columns + j, sum, lanes);
        });
}

}  // namespace mklrnn::routines
