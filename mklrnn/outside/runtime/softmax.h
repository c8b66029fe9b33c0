// Softmax, log-softmax and cross-entropy, with their gradients. A row is finished while it is in the cache.
#pragma once

#include "functions.h"
#include "request.h"
#include "sums.h"

namespace mklrnn {

// The sum of term(j, lanes) over a row. A few vectors are first added as they are, which spares conversions.
template <class Term>
MKLRNN_INLINE real sum_terms(i64 width, Term term) {
  constexpr i64 kVectors = 16;
  RowSum<real, kLanes> sum(width / kVectors);
  for (i64 first = 0; first < width; first += kVectors * kLanes) {
    Vec few = {};
    for_vectors(
        min(kVectors * kLanes, width - first), MKLRNN_BODY { few += only(term(first + j, lanes), lanes); });
    sum.add(few);
  }
  return sum.value();
}

// x + bias, where the bias may be null.
struct Logits {
  const real *x, *bias;
  i64 width;

  template <class Lanes>
  MKLRNN_INLINE Vec at(i64 j, Lanes lanes) const {
    return bias ? load(x + j, lanes) + load(bias + j, lanes) : load(x + j, lanes);
  }

  // The first of the largest. As in Theano, a NaN wins only if it comes first.
  MKLRNN_INLINE Vec largest(i64* place = nullptr) const {
    Vec top = splat(bias ? *x + *bias : *x);
    Mask where = {};
    for_vectors(
        width, MKLRNN_BODY {
          const Vec v = only(at(j, lanes), lanes, -kInfinity<Vec>);
          if (place) where = v > top ? Mask{} + Item<Mask>(j) : where;
          top = v > top ? v : top;
        });
    const Vec all = splat(reduce_lanes(top, [](auto a, auto b) { return a > b ? a : b; }));
    if (place) {
      where = top < all ? Mask{} + Item<Mask>(width) : where + counting_from<Mask>(0);
      *place = reduce_lanes(where, [](auto a, auto b) { return a < b ? a : b; });
    }
    return all;
  }

  // Writes the softmax, and returns the sum by which it divided. It fetches the next row meanwhile.
  MKLRNN_INLINE double normalise(real* out, Vec top, const real* next) const {
    if (width <= kLanes) {
      const First<kLanes> lanes = {width};
      const Vec e = only(exp_of(at(0, lanes) - top), lanes);
      const real sum = total(e);
      store(out, e / sum, lanes);
      return sum;
    }
    const double sum = sum_terms(
        width, MKLRNN_BODY {
          __builtin_prefetch(next + j, 0, 2);
          const Vec e = exp_of(at(j, lanes) - top);
          store(out + j, e, lanes);
          return e;
        });
    scale_row(out, out, 1 / sum, width);
    return sum;
  }
};

// Rows that would leave most of a vector empty go a lane each, or without AVX-512's quick partial stores, any
// that are under 16 wide. So do a few, since a row's bits must not depend on the others.
struct ShortRows {
  static constexpr i64 kWidest = kVectorBytes == 64 ? kLanes / 2 : 15, kRows = 128;

  Range rows;
  i64 width;
  alignas(kCacheLine) real columns[kWidest][kRows];

  ShortRows(const Tensor& x, Range rows) : rows(rows), width(x.size(1)) {
    for (i64 j = 0; j < width; ++j) store(columns[j] + (rows.size - 1) / kLanes * kLanes, Vec{});
    copy_matrix(columns[0], x.row(rows.first), {width, kRows, x.step(1)}, {rows.size, 1, x.step(0)});
  }

  void write(const Tensor& out) const {
    copy_matrix(out.row(rows.first), columns[0], {rows.size, width, 1}, {width, 1, kRows});
  }

  // Replaces kLanes rows from i on by their softmax, or its logarithm.
  struct Softmax {
    Vec shifted[kWidest], sum = {}, best = {};  // shifted = x + bias - the largest

    Softmax(ShortRows& own, i64 i, const real* bias, bool logarithm) {
      for (i64 j = 0; j < own.width; ++j) shifted[j] = load(own.columns[j] + i) + (bias ? bias[j] : 0);
      Vec top = shifted[0], powers[kWidest];
      for (i64 j = 1; j < own.width; ++j) {
        best = shifted[j] > top ? splat(j) : best;
        top = shifted[j] > top ? shifted[j] : top;
      }
      for (i64 j = 0; j < own.width; ++j) sum += powers[j] = exp_of(shifted[j] -= top);
      const Vec shift = logarithm ? log_of(sum) : Vec{};
      for (i64 j = 0; j < own.width; ++j)
        store(own.columns[j] + i, logarithm ? shifted[j] - shift : powers[j] / sum);
    }
  };

  // Calls body(some rows) for all of x, and writes what it leaves in them to `out`.
  template <class Body>
  static void for_all(Request& request, const Tensor& x, const Tensor& out, const Body& body) {
    request.share_ranges(x.size(0), 2.0 * kExpCost * x.count(), [&](Range range) {
      for (i64 first = range.first; first < range.stop(); first += kRows) {
        ShortRows own(x, {first, min(kRows, range.stop() - first)});
        body(own);
        own.write(out);
      }
    });
  }
};

// A matrix whose rows are short, or else have no gaps.
inline Tensor matrix_input(Request& request, i64 i) {
  const Tensor x = request.reals(i, 2);
  return x.size(1) <= ShortRows::kWidest || x.has_rows() ? x : request.rows(i, 2);
}

// The output that has the shape of x: x itself if it may be overwritten.
inline Tensor rows_like(Request& request, i64 output, Tensor x, const SoftmaxOptions& options) {
  const bool in_place = options.overwritten != kAbsent;
  if (in_place && x.in_c_order && x.can_write()) return request.output(output, x);
  return request.output(output, 2, x.shape(), in_place);
}

template <class Body>
void for_rows(Request& request, Tensor x, i64 cost, const Body& body) {
  request.share_ranges(x.size(0), double(x.size(0)) * max(x.size(1), 2 * kLanes) * cost, [&](Range range) {
    for (const i64 i : range) {
      fetch_ahead(x.row(i), x.size(1));
      body(i);
    }
  });
}

inline const real* bias_for(Request& request, Tensor x) {
  const Tensor bias = request.rows(1, 1);
  require(bias.size(0) == x.size(1));
  return bias.reals();
}

inline Span<const i64> targets_for(Request& request, Tensor x) {
  const auto targets = request.integers(2);
  require(targets.size == x.size(0));
  for (const i64 target : targets) require(target >= 0 && target < x.size(1));
  return targets;
}

// (x) or (x, bias)
inline void softmax(Request& request, const SoftmaxOptions& options) {
  const Tensor x = matrix_input(request, 0);
  const real* const bias = request.inputs() > 1 ? bias_for(request, x) : nullptr;
  const i64 width = x.size(1);
  const bool logarithm = options.gives_logarithm;
  require(width > 0);
  const Tensor out = rows_like(request, 0, x, options);
  if (width <= ShortRows::kWidest)
    return ShortRows::for_all(request, x, out, [&](ShortRows& own) {
      for (i64 i = 0; i < own.rows.size; i += kLanes) ShortRows::Softmax(own, i, bias, logarithm);
    });
  for_rows(request, x, kExpCost, [&](i64 i) {
    const Logits logits = {x.row(i), bias, width};
    const Vec top = logits.largest();
    real* const row = out.row(i);
    if (!logarithm) return void(logits.normalise(row, top, x.row(i + 1)));
    const real shift =
        __builtin_log(sum_terms(width, MKLRNN_BODY { return exp_of(logits.at(j, lanes) - top); }));
    for_vectors(width, MKLRNN_BODY { store(row + j, logits.at(j, lanes) - top - shift, lanes); });
  });
}

// (the gradient of the softmax, the softmax)
inline void softmax_gradient(Request& request, const SoftmaxOptions& options) {
  const Tensor dy = matrix_input(request, 0), y = matrix_input(request, 1);
  require(dy.has_shape(y.shape()));
  const i64 width = y.size(1);
  const Tensor out = rows_like(request, 0, options.overwritten == 0 ? dy : y, options);
  if (width <= ShortRows::kWidest)
    return ShortRows::for_all(request, dy, out, [&](ShortRows& a) {
      const ShortRows b(y, a.rows);
      for (i64 i = 0; i < a.rows.size; i += kLanes) {
        const auto term = [&](i64 j) { return load(a.columns[j] + i) * load(b.columns[j] + i); };
        Vec mean = {};
        for (i64 j = 0; j < width; ++j) mean += term(j);
        for (i64 j = 0; j < width; ++j) store(a.columns[j] + i, term(j) - mean * load(b.columns[j] + i));
      }
    });
  for_rows(request, y, 3 * kMoveCost, [&](i64 i) {
    const real *const a = dy.row(i), *const b = y.row(i);
    real* const row = out.row(i);
    fetch_ahead(a, width);
    const real mean = sum_terms(width, MKLRNN_BODY { return load(a + j, lanes) * load(b + j, lanes); });
    for_vectors(
        width, MKLRNN_BODY {
          store(row + j, load(a + j, lanes) * load(b + j, lanes) - mean * load(b + j, lanes), lanes);
        });
  });
}

// The same, where the gradient is zeros but for some slopes at places in the flattened softmax:
// (softmax, slopes, places, size, shape)
inline void picked_softmax_gradient(Request& request, const SoftmaxOptions& options) {
  const Tensor y = request.rows(0, 2), slopes = request.reals(1, 1);
  const auto places = request.integers(2), shape = request.integers(4);
  const i64 width = y.size(1), size = y.size(0) * width;
  require(slopes.size(0) == places.size && request.integers(3)[0] == size);
  require(shape.size == 2 && shape[0] == y.size(0) && shape[1] == width);
  const auto place = [&](i64 i) { return places[i] < 0 ? places[i] + size : places[i]; };
  double *const terms = request.zeros<double>(places.size + y.size(0)), *const means = terms + places.size;
  for (i64 i = 0; i < places.size; ++i) {
    require(place(i) >= 0 && place(i) < size);
    const bool is_in_order = uint64(place(i) - i * width) < uint64(width);  // which spares a division
    const i64 row = is_in_order ? i : place(i) / width;
    terms[i] = *slopes.row(i) * y.row(row)[place(i) - row * width];
    means[row] += terms[i];
  }
  const Tensor out = rows_like(request, 0, y, options);
  for_rows(request, y, 2 * kMoveCost, [&](i64 i) { scale_row(out.row(i), y.row(i), -means[i], width); });
  for (i64 i = 0; i < places.size; ++i) out.reals()[place(i)] += terms[i];
}

// (x, bias, targets) -> (losses, softmax, argmax)
inline void cross_entropy(Request& request, const SoftmaxOptions& options) {
  const Tensor x = matrix_input(request, 0);
  const real* const bias = bias_for(request, x);
  const auto targets = targets_for(request, x);
  require(x.size(1) <= __INT_MAX__);
  const Tensor losses = request.output(0, 1, x.shape(), false);
  const Tensor best = request.output(2, 1, x.shape(), false, request.input(2).type());
  const Tensor out = rows_like(request, 1, x, options);
  const auto write_best = [best](i64 i, i64 place) {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    __builtin_memcpy(best.row(i), &place, best.item_size);
  };
  if (x.size(1) <= ShortRows::kWidest)
    return ShortRows::for_all(request, x, out, [&](ShortRows& own) {
      for (i64 first = 0; first < own.rows.size; first += kLanes) {
        const ShortRows::Softmax softmax(own, first, bias, false);
        const Vec logs = log_of(softmax.sum);
        for (i64 lane = 0, i = own.rows.first + first; lane < kLanes && i < own.rows.stop(); ++lane, ++i) {
          *losses.row(i) = logs[lane] - softmax.shifted[targets[i]][lane];
          write_best(i, softmax.best[lane]);
        }
      }
    });
  for_rows(request, x, kExpCost, [&](i64 i) {
    const Logits logits = {x.row(i), bias, x.size(1)};
    i64 place;
    const Vec top = logits.largest(&place);
    const real behind = top[0] - (logits.x[targets[i]] + bias[targets[i]]);
    *losses.row(i) = behind + __builtin_log(logits.normalise(out.row(i), top, x.row(i + 1)));
    write_best(i, place);
  });
}

// (the gradient of each loss or of all, softmax, targets)
inline void cross_entropy_gradient(Request& request, const SoftmaxOptions& options) {
  const Tensor slopes = request.input(0), y = request.rows(1, 2);
  const auto targets = targets_for(request, y);
  const bool single = slopes.count() == 1;
  require(slopes.type() == kReal && (single || (slopes.rank() == 1 && slopes.size(0) == y.size(0))));
  const Tensor out = rows_like(request, 0, y, options);
  for_rows(request, y, 2 * kMoveCost, [&](i64 i) {
    const real slope = single ? *slopes.reals() : *slopes.row(i), right = y.row(i)[targets[i]];
    scale_row(out.row(i), y.row(i), slope, y.size(1));
    out.row(i)[targets[i]] = slope * right - slope;
  });
}

}  // namespace mklrnn
