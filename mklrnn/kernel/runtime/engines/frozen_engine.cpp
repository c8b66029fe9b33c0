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

#ifdef MKLRNN_HALF
using Stored = Half;
#else
using Stored = real;
#endif

// A whole block, laid out as `SimdEngine::pack` would, so that any run of whole panels is a strip of it.
struct Copy {
  const Matrix source;
  Scratch memory;
  char* panels;
  Copy* next = nullptr;

  explicit Copy(const Matrix& matrix) : source(matrix) {
    const i64 padded = round_up(matrix.columns, kLanes), bytes = matrix.rows * padded * sizeof(Stored);
    panels = memory.reserve(spread_over_cache(bytes));
    Scratch panel;
    for_parts(matrix.rows, kSlabDepth, kTurn, [&](Range slab) {
      Stored* to = reinterpret_cast<Stored*>(panels) + slab.first * padded;
      for (i64 column = 0; column < matrix.columns; column += kPanel) {
        const i64 width = least(kPanel, matrix.columns - column), count = slab.size * round_up(width, kLanes);
        real* const values = reals(panel.reserve(count * sizeof(real)));
        pack_block(matrix, slab, {column, width}, values);
        to = std::transform(values, values + count, to, stored);
      }
    });
  }

  bool is_of(const Matrix& matrix) const {
    return source.data == matrix.data && source.rows == matrix.rows && source.columns == matrix.columns &&
           source.row_stride == matrix.row_stride && source.column_stride == matrix.column_stride;
  }

  static Stored stored(real x) {
#ifdef MKLRNN_HALF
    return Half::of(x);
#else
    return x;
#endif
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
  // but one drop their copy.
  char* kept_copy(const char* array, const Matrix& block) const override {
    if (!block.rows || !block.columns || !std::count(arrays_.begin(), arrays_.end(), array)) return nullptr;
    std::unique_ptr<Copy> own;
    for (Copy* first = copies_;;) {
      for (const Copy* copy = first; copy; copy = copy->next)
        if (copy->is_of(block)) return copy->panels;
      if (!own) own = std::make_unique<Copy>(block);
      own->next = first;
      if (copies_.compare_exchange_strong(first, own.get())) return own.release()->panels;
    }
  }

 private:
  void multiply_packed(const Factor& factor, Rows out, i64 count, bool accumulate,
                       bool backwards) const override {
    const Matrix& matrix = *factor.matrix;
    if (!matrix.block_columns) return SimdEngine::multiply_packed(factor, out, count, accumulate, backwards);
    for_parts(matrix.rows, kSlabDepth, kTurn, [&](Range slab) {
      const i64 skipped =
          slab.first * round_up(matrix.block_columns, kLanes) + matrix.first_column * slab.size;
      multiply_panels(factor.left, slab, reinterpret_cast<const Stored*>(matrix.packed) + skipped, out,
                      {0, matrix.columns}, accumulate || slab.first, count, backwards);
    });
  }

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
