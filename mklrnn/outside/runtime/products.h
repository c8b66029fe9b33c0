// out = beta z + alpha x y, for matrices, vectors and batches of them, on an engine.
#pragma once

#include "engines/deep.h"
#include "functions.h"
#include "request.h"
#include "thin.h"

namespace mklrnn {

// `axes` are MatrixAxes.
inline MatrixBatch batch_of(Tensor x, i64 axes) {
  i64 sizes[3], strides[3];
  for (int i = 0, axis = 0; i < 3; ++i) {
    const bool present = axes >> i & 1;
    sizes[i] = present ? x.size(axis) : 1;
    strides[i] = present ? x.step(axis++) : 0;
  }
  return {x.reals(), sizes[0], sizes[1], sizes[2], strides[0], strides[1], strides[2]};
}

// to = factor * from, for single matrices of which `to` lies by rows.
inline void copy_scaled(const MatrixBatch to, const MatrixBatch from, real factor) {
  const bool in_one_pass = factor != 1 && from.column_stride == 1;
  if (!in_one_pass && to.data != from.data)
    copy_matrix(to.data, from.data, {to.rows, to.row_stride, from.row_stride},
                {to.columns, 1, from.column_stride});
  if (factor == 1) return;
  const MatrixBatch& given = in_one_pass ? from : to;
  const bool is_one_row = to.row_stride == to.columns && given.row_stride == to.columns;
  for (i64 i = 0; i < (is_one_row ? 1 : to.rows); ++i)
    scale_row(to.at(0, i, 0), given.at(0, i, 0), factor, is_one_row ? to.volume() : to.columns);
}

// A copy without gaps that lies by rows.
inline MatrixBatch copy_by_rows(Request& request, const MatrixBatch& x) {
  const Extent shape[] = {x.count, x.rows, x.columns};
  const MatrixBatch copy = batch_of(request.temporary(3, shape), kBatch | kRows | kColumns);
  copy_strided(
      copy.data, x.data,
      {{x.count, copy.step, x.step}, {x.rows, x.columns, x.row_stride}, {x.columns, 1, x.column_stride}});
  return copy;
}

// Replaces x by a copy of factor * x, unless that could make a sum overflow or has made a number underflow.
inline bool try_to_scale(Request& request, MatrixBatch& x, real factor) {
  if (!(factor >= -1 && factor <= 1)) return false;
  const MatrixBatch copy =
      x.by_rows() ? copy_by_rows(request, x) : copy_by_rows(request, x.transposed()).transposed();
  Mask underflows = {};
  for_vectors(
      copy.volume(), MKLRNN_BODY {
        const Vec given = load(copy.data + j, lanes), scaled = given * factor;
        underflows |= (given != 0) & (magnitude(scaled) < kSmallestNormal<Vec>);
        store(copy.data + j, scaled, lanes);
      });
  if (any(underflows)) return false;
  x = copy;
  return true;
}

// Products of single matrices: on `engine`, or if that is null by those of thin.h.
struct Multiplier {
  Host& host;
  const Engine* engine;
  bool by_dots;

  // out (+)= x y
  void multiply(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y, bool accumulate) const {
    if (y.rows <= (engine ? kDeep : 2 * kDeepBlock))
      return void(add_terms(out, x, y, {0, y.rows}, accumulate));
    const auto row = [&](i64 i) { return out.at(0, i, 0); };
    multiply_in_blocks(row, out.rows, out.columns, accumulate, y.rows,
                       [&](Range terms, real* rows, i64 stride) {
                         return add_terms({rows, 1, out.rows, out.columns, 0, stride, 1}, x, y, terms, false);
                       });
  }

  // out += alpha (x y), a strip of columns at a time
  void add_scaled(const MatrixBatch& out, real alpha, const MatrixBatch& x, const MatrixBatch& y) const {
    const i64 width = min(out.columns, max(kCacheBytes / kItem / out.rows, 256));
    BorrowedScratch<Multiplier> scratch;
    real* const memory = reals(scratch.reserve(out.rows * width * kItem));
    for (i64 first = 0; first < out.columns && !host.stop_after(0); first += width) {
      const Range columns = {first, min(width, out.columns - first)};
      const MatrixBatch strip = MatrixBatch::in_c_order(memory, 1, out.rows, columns.size);
      multiply(strip, x, y.block(0, {0, y.rows}, columns), false);
      for (i64 i = 0; i < out.rows; ++i) add_row(out.at(0, i, first), strip.at(0, i, 0), alpha, columns.size);
    }
  }

 private:
  // For a thin product, few terms keep the sums accurate, and the lines of a transposed x in the cache. An
  // engine takes as many as let us hear Ctrl-C.
  i64 terms_at_once(const MatrixBatch& out, const MatrixBatch& x) const {
    if (by_dots) return 256 * kLanes;
    if (!engine) return x.by_rows() ? 256 : 32;
    return round_up(1 + 16 * kLongestPart / out.volume(), 256);
  }

  // False if the call was stopped.
  bool add_terms(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y, Range terms,
                 bool accumulate) const {
    const i64 step = terms_at_once(out, x);
    for (i64 done = 0; done < terms.size || !done; done += step) {
      const Range own = {terms.first + done, min(step, terms.size - done)};
      const MatrixBatch left = x.block(0, {0, x.rows}, own), right = y.block(0, own, {0, y.columns});
      if (engine) multiply_block(*engine, out, left, right, accumulate || done);
      else if (by_dots) multiply_dots(out, left, right, accumulate || done);
      else multiply_thin(out, left, right, accumulate || done);
      if (host.stop_after(out.volume() * own.size)) return false;
    }
    return true;
  }
};

// The arrays of one call, checked and allocated, and then put in a form that the engine takes.
class ProductCall {
 public:
  ProductCall(Request& request, const ProductOptions& options) : request_(request) {
    alpha_ = number(options.alpha, 1);
    beta_ = number(options.beta, options.z != kAbsent);
    x_ = batch_of(input(options.x, options.x_axes), options.x_axes);
    y_ = batch_of(input(options.y, options.y_axes), options.y_axes);
    // Whether a NaN outlives an alpha of 0 depends on the Op.
    require(x_.count == y_.count && x_.columns == y_.rows && alpha_ != 0);
    make_output(options);
  }

  void compute() {
    if (!out_.volume()) return;
    // The engine writes rows, and a long one is better than many of one number.
    if (!out_.by_rows() || (out_.columns == 1 && out_.rows > 1)) transpose_all();
    if (!x_.by_rows() && (!x_.by_columns() || x_.rows == 1)) x_ = copy_by_rows(request_, x_);
    const bool by_dots = suits_dots(), is_thin = by_dots || suits_thin();
    if (!is_outer() || out_.rows > 1 || beta_ != 0) prepare_operands(is_thin, by_dots);
    const Multiplier multiplier = {request_.host, is_thin ? nullptr : &request_.host.engine(is_large()),
                                   by_dots};
    const double column_cost = max(out_.rows, kMoveCost) * double(y_.rows) + out_.rows * kMoveCost;
    const double cost = column_cost * out_.count * out_.columns;
    const Blocks blocks(out_, request_.threads(cost), is_thin ? kLine : multiplier.engine->column_unit);
    request_.share_ranges(blocks.count(), cost, [&](Range range) {
      blocks.visit(range, [&](i64 matrix, Range rows, Range columns) {
        if (!request_.host.stop_after(0)) compute_block(multiplier, matrix, rows, columns);
      });
    });
  }

 private:
  real number(i64 i, real if_absent) { return i == kAbsent ? if_absent : *request_.reals(i, 0).reals(); }
  Tensor input(i64 i, i64 axes) { return request_.reals(i, __builtin_popcountll(axes)); }

  void make_output(const ProductOptions& options) {
    Extent shape[3];
    int rank = 0;
    if (options.out_axes & kBatch) shape[rank++] = x_.count;
    if (options.out_axes & kRows) shape[rank++] = x_.rows;
    if (options.out_axes & kColumns) shape[rank++] = y_.columns;
    static constexpr int kFortran[] = {1, 0};
    const int* order = nullptr;
    Tensor start = {};
    if (options.z != kAbsent) {
      start = input(options.z, options.out_axes);
      require(start.has_shape(shape));
      const MatrixBatch z = batch_of(start, options.out_axes);
      if (options.keeps_order && start.in_fortran_order && !start.in_c_order) order = kFortran;
      const bool lies_like_new = z.columns == 1 || order ? z.by_columns() : z.by_rows();
      in_place_ = options.in_place && start.can_write() && (lies_like_new || z.by_columns());
    }
    const Tensor result = in_place_ ? request_.output(0, start)
                                    : request_.output(0, rank, shape, options.in_place, kReal, order);
    out_ = batch_of(result, options.out_axes);
    z_ = beta_ != 0 ? batch_of(start, options.out_axes) : out_;
  }

  void transpose_all() {
    std::swap(x_, y_);
    for (MatrixBatch* const array : {&x_, &y_, &z_, &out_}) *array = array->transposed();
  }

  // With so few columns, the lanes are best laid along the terms.
  bool suits_dots() const {
    if (!x_.by_rows() || y_.rows < kLanes / 2 || (y_.rows < 8 && y_.columns >= 32)) return false;
    if (y_.columns == 1 || (y_.by_columns() && x_.rows <= 4 && y_.rows * y_.columns <= 4096)) return true;
    return y_.columns <= kLanes / 4 && y_.rows >= 8 * y_.columns && (y_.by_columns() || x_.rows >= 8);
  }

  bool is_outer() const {
    return out_.columns >= 8 * kLanes && y_.rows && y_.rows <= (out_.rows == 1 ? 3 : 1);
  }

  bool suits_thin() const {
    const bool is_narrow =
        y_.columns <= min(kLine, 2 * kLanes) && (y_.by_rows() || x_.rows >= 4 || y_.rows * y_.columns <= 64);
    return is_narrow || y_.rows <= 4 || (y_.rows < 8 && x_.rows <= 8);
  }

  void prepare_operands(bool is_thin, bool by_dots) {
    if (by_dots && !y_.by_columns()) y_ = copy_by_rows(request_, y_.transposed()).transposed();
    if (!y_.by_rows() && !y_.by_columns()) y_ = copy_by_rows(request_, y_);
    MatrixBatch& smaller = x_.volume() < y_.volume() ? x_ : y_;
    // The engine can then add to the result.
    const bool repays = !by_dots && out_.volume() > smaller.volume() + 64;
    if (alpha_ != 1 && beta_ != 0 && repays && try_to_scale(request_, smaller, alpha_)) alpha_ = 1;
    if (is_thin && !by_dots && !y_.by_rows()) y_ = copy_by_rows(request_, y_);
    if (!x_.by_rows() && !y_.by_rows()) smaller = copy_by_rows(request_, smaller);
  }

  // Such a product may have an engine of its own. It is long enough to repay loading that.
  bool is_large() const {
    return out_.rows >= 64 && out_.columns >= 512 && y_.rows >= 64 &&
           double(out_.rows) * out_.columns * y_.rows >= 1.5e8;
  }

  void compute_block(const Multiplier& multiplier, i64 matrix, Range rows, Range columns) const {
    const Range all = {0, y_.rows};
    const MatrixBatch out = out_.block(matrix, rows, columns);
    const MatrixBatch x = x_.block(matrix, rows, all), y = y_.block(matrix, all, columns);
    if (beta_ == 0) {
      if (is_outer()) add_outer(out, nullptr, x, y);
      else multiplier.multiply(out, x, y, false);
      if (alpha_ != 1) copy_scaled(out, out, alpha_);
      return;
    }
    const MatrixBatch z = z_.block(matrix, rows, columns);
    if (is_outer() && alpha_ == 1 && beta_ == 1 && z.column_stride == 1) return add_outer(out, &z, x, y);
    if (!in_place_ || beta_ != 1) copy_scaled(out, z, beta_);
    if (alpha_ == 1) multiplier.multiply(out, x, y, true);
    else multiplier.add_scaled(out, alpha_, x, y);
  }

  Request& request_;
  MatrixBatch x_, y_, z_, out_;
  real alpha_, beta_;
  bool in_place_ = false;
};

inline void product(Request& request, const ProductOptions& options) {
  ProductCall(request, options).compute();
}

}  // namespace mklrnn
