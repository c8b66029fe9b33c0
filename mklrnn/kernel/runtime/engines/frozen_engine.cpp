// The `simd` engine for matrices that never change. It packs each at its first use, and keeps the copy: as
// it is, or with MKLRNN_HALF in half precision. One copy serves every shape of call, thread and forked child.
#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "engines/simd_engine.h"
#ifdef MKLRNN_HALF
#include "engines/half.h"
#endif

namespace mklrnn {
namespace {

// A whole block, laid out as `SimdEngine::pack` would, so that any run of whole panels is a strip of it.
struct Copy {
  const Matrix source;
  Scratch memory;
  char* panels;
  Copy* next = nullptr;
#ifdef MKLRNN_HALF
  const HalfScales halves{source};
#endif

  explicit Copy(const Matrix& matrix) : source(matrix) {
#ifdef MKLRNN_HALF
    if (halves.fits) {
      pack<Half>([&](real x, i64 column) { return halves.half_of(x, column); });
      return;
    }
#endif
    pack<real>([](real x, i64) { return x; });
  }

  bool is_of(const Matrix& matrix) const {
    return source.data == matrix.data && source.rows == matrix.rows && source.columns == matrix.columns &&
           source.row_stride == matrix.row_stride && source.column_stride == matrix.column_stride;
  }

  // The panels of a slab, from `column` on.
  template <class Stored>
  const Stored* strip(Range slab, i64 column) const {
    const i64 skipped = slab.first * round_up(source.columns, kLanes) + column * slab.size;
    return reinterpret_cast<const Stored*>(panels) + skipped;
  }

  template <class Stored, class Convert>
  void pack(Convert stored) {
    const i64 bytes = source.rows * round_up(source.columns, kLanes) * sizeof(Stored);
    panels = memory.reserve(spread_over_cache(bytes));
    Stored* to = reinterpret_cast<Stored*>(panels);
    Scratch panel;
    for_parts(source.rows, kSlabDepth, kTurn, [&](Range slab) {
      for (i64 column = 0; column < source.columns; column += kPanel) {
        const i64 width = least(kPanel, source.columns - column), padded = round_up(width, kLanes);
        real* const values = reals(panel.reserve(slab.size * padded * sizeof(real)));
        pack_block(source, slab, {column, width}, values);
        for (i64 k = 0; k < slab.size; ++k)
          for (i64 j = 0; j < padded; ++j) *to++ = stored(values[k * padded + j], column + j);
      }
    });
  }
};

class FrozenEngine final : public SimdEngine {
 public:
  explicit FrozenEngine(Span<const char* const> arrays) : arrays_(arrays.begin(), arrays.end()) {
    keeps_copies = true;
  }

  ~FrozenEngine() {
    for (Copy* copy = copies_; copy;) delete std::exchange(copy, copy->next);
  }

  // There is no lock, which a fork could leave taken. Threads that meet in a first call each pack, and all
  // but one drop their copy. The result is a `Copy`, which only `multiply_packed` reads.
  char* kept_copy(const char* array, const Matrix& block) const override {
    if (!block.rows || !block.columns || !std::count(arrays_.begin(), arrays_.end(), array)) return nullptr;
    std::unique_ptr<Copy> own;
    for (Copy* first = copies_;;) {
      for (Copy* copy = first; copy; copy = copy->next)
        if (copy->is_of(block)) return reinterpret_cast<char*>(copy);
      if (!own) own = std::make_unique<Copy>(block);
      own->next = first;
      if (copies_.compare_exchange_strong(first, own.get())) return reinterpret_cast<char*>(own.release());
    }
  }

 private:
  void multiply_packed(const Factor& factor, Rows out, i64 count, bool accumulate,
                       bool backwards) const override {
    const Matrix& matrix = *factor.matrix;
    if (!matrix.block_columns) return SimdEngine::multiply_packed(factor, out, count, accumulate, backwards);
    const Copy& copy = *reinterpret_cast<const Copy*>(matrix.packed);
#ifdef MKLRNN_HALF
    if (copy.halves.fits) return multiply_halves(copy, factor, out, count, accumulate, backwards);
#endif
    for_parts(matrix.rows, kSlabDepth, kTurn, [&](Range slab) {
      multiply_panels(factor.left, slab, copy.strip<real>(slab, matrix.first_column), out,
                      {0, matrix.columns}, accumulate || slab.first, count, backwards);
    });
  }

#ifdef MKLRNN_HALF
  // The sums of a few panels at a time go to scratch, and from there to `out` with their columns' scales.
  static void multiply_halves(const Copy& copy, const Factor& factor, Rows out, i64 count, bool accumulate,
                              bool backwards) {
    constexpr i64 kColumns = 6 * kPanel;
    const i64 first = factor.matrix->first_column, columns = factor.matrix->columns;
    const i64 parts = divide_up(columns, kColumns), stride = padded_stride(kColumns * sizeof(real));
    char *const room = scratch(kRowBlock * stride), *sums[kRowBlock];
    for (i64 i = 0; i < least(count, kRowBlock); ++i) sums[i] = room + i * stride;
    for_parts(copy.source.rows, kSlabDepth, kTurn, [&](Range slab) {
      const bool adds = accumulate || slab.first;
      for_parts(count, kRowBlock, kTileRows, [&](Range rows) {
        for (i64 part = 0; part < parts; ++part) {
          const i64 column = (backwards ? parts - 1 - part : part) * kColumns;
          const i64 width = least(kColumns, columns - column);
          multiply_panels(factor.left + rows.first, slab, copy.strip<Half>(slab, first + column), sums,
                          {0, width}, false, rows.size, backwards);
          const real* const scales = copy.halves.scales.data() + first + column;
          for (i64 i = 0; i < rows.size; ++i) {
            real *const to = reals(out[rows.first + i]) + column, *const from = reals(sums[i]);
            for_vectors(width, MKLRNN_BODY {
              const Vec scaled = load(from + j, lanes) * load(scales + j, lanes);
              store(to + j, adds ? load(to + j, lanes) + scaled : scaled, lanes);
            });
          }
        }
      });
    });
    for (const auto& [row, column, value] : copy.halves.outliers)
      for (i64 i = 0; column >= first && column < first + columns && i < count; ++i)
        reals(out[i])[column - first] += reals(factor.left[i])[row] * value;
  }
#endif

  const std::vector<const char*> arrays_;
  mutable std::atomic<Copy*> copies_{nullptr};
};

constexpr SimdEngine kEngine;

}  // namespace

MKLRNN_EXPORT const Engine* mklrnn_engine() { return &kEngine; }

// An engine that keeps copies of the matrices that start at `arrays`, which must outlive it. Null if there is
// no memory.
MKLRNN_EXPORT Engine* mklrnn_new_engine(const char* const* arrays, int count) try {
  return new FrozenEngine({arrays, count});
} catch (const std::bad_alloc&) {
  return nullptr;
}

MKLRNN_EXPORT void mklrnn_delete_engine(Engine* engine) { delete static_cast<FrozenEngine*>(engine); }

}  // namespace mklrnn
