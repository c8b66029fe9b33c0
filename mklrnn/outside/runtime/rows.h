// The gradient of an embedding, and its update: rows that are added to the rows of a table.
#pragma once

#include "request.h"

namespace mklrnn {

// Rows to be added, and where. An index may count from the end.
struct Increments {
  Tensor rows;
  Span<const i64> indices;
  i64 length;

  Increments(Request& request, i64 input, i64 length, i64 width)
      : rows(request.rows(input, 2)), indices(request.integers(input + 1)), length(length) {
    require(rows.size(0) == indices.size && rows.size(1) == width);
    for (const i64 index : indices) require(index >= -length && index < length);
  }

  i64 place(i64 i) const { return indices[i] + (indices[i] < 0) * length; }
};

// Adds each row to table[place(i)] with a sign. Rows go in their order, since a thread owns every so many
// rows of the table.
template <class Place>
void scatter(Request& request, Tensor table, Tensor rows, i64 sign, Place place) {
  const double cost = 3.0 * kMoveCost * rows.size(0) * rows.size(1);
  const i64 parts = request.threads(cost);
  request.share_parts(parts, cost, [&](i64 part) {
    real *const to = table.reals(), *const from = rows.reals(), factor = sign;
    const i64 to_step = table.step(0), from_step = rows.step(0), width = rows.size(1);
    const i64 count = rows.size(0);
    if (parts == 1 && width < 4) {
      for (i64 j = 0; j < width; ++j)
        for (i64 i = 0; i < count; ++i) to[place(i) * to_step + j] += factor * from[i * from_step + j];
      return;
    }
    for (i64 i = 0; i < count; ++i)
      if (parts == 1 || place(i) / 4 % parts == part)
        add_row(to + place(i) * to_step, from + i * from_step, factor, width);
  });
}

// (value, *shape) -> an array full of that number.
inline void full(Request& request) {
  const Tensor value = request.input(0);
  require(value.type() == kReal && value.count() == 1);
  Extent shape[kMaxRank];
  for (i64 i = 1; i < request.inputs(); ++i) require((shape[i - 1] = request.integers(i)[0]) >= 0);
  const Tensor out = request.output(0, request.inputs() - 1, shape, false);
  const Vec number = splat(*value.reals());
  const i64 size = out.count();
  request.share_ranges(size, double(size) * kMoveCost, [&](Range range) {
    real* const to = out.reals() + range.first;
    for_vectors(range.size, MKLRNN_BODY { store(to + j, number, lanes); });
  });
}

// (length, width, rows, indices, rows, indices, ...) -> (the sum for each place, the places), in the order
// in which the places first appear.
inline void sum_rows(Request& request) {
  const i64 length = request.integers(0)[0], width = request.integers(1)[0];
  require(length >= 0);
  i64 total = 0;
  for (i64 i = 2; i < request.inputs(); i += 2) total += request.integers(i + 1).size;

  // A hash table, at most half full, of 1 + the number of each place. A place is its own slot if all fit.
  const int bits = 64 - __builtin_clzll(2 * total + 1);
  const Extent room = 2 * total;
  i64* const slots = request.zeros<i64>(min(length, 1LL << bits));
  i64* const places = reinterpret_cast<i64*>(request.temporary(1, &room, kInt64).bytes());
  i64 *const numbers = places + total, *next = numbers, distinct = 0;
  for (i64 input = 2; input < request.inputs(); input += 2) {
    const Increments term(request, input, length, width);
    for (i64 i = 0; i < term.indices.size; ++i) {
      const i64 place = term.place(i);
      uint64 slot = place;
      if (length >> bits) {
        slot = place * 0x9e3779b97f4a7c15ull >> (64 - bits);
        while (slots[slot] && places[slots[slot] - 1] != place) slot = (slot + 1) % (1ULL << bits);
      }
      const bool is_new = !slots[slot];  // which cannot be foreseen, so there is no branch on it
      places[distinct] = place;
      distinct += is_new;
      slots[slot] += is_new * distinct;
      *next++ = slots[slot] - 1;
    }
  }

  const Extent shape[] = {distinct, width};
  const Tensor sums = request.output(0, 2, shape, false);
  sums.clear();
  __builtin_memcpy(request.output(1, 1, shape, false, kInt64).bytes(), places, distinct * sizeof(i64));
  const i64* own = numbers;
  for (i64 input = 2; input < request.inputs(); input += 2) {
    const Tensor rows = request.rows(input, 2);
    scatter(request, sums, rows, 1, [own](i64 i) { return own[i]; });
    own += rows.size(0);
  }
}

// (table, rows, places, length, rest) -> table + sign * (the rows at their places, and `rest` elsewhere).
inline void add_rows(Request& request, const RowsOptions& options) {
  const Tensor table = request.reals(0, 2), rest = request.input(4);
  require(table.size(0) == request.integers(3)[0] && rest.type() == kReal && *rest.reals() == 0);
  const Increments added(request, 1, table.size(0), table.size(1));
  scatter(request, request.input_to_change(options.in_place, table.has_rows()), added.rows, options.sign,
          [&](i64 i) { return added.place(i); });
}

}  // namespace mklrnn
