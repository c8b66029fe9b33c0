// The `simd` engine for matrices that never change. It packs each at its first use, in the number format
// MKLRNN_FORMAT (see panels.h), and keeps the copy. One copy serves every shape of call, thread and forked
// child.
#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "engines/simd_engine.h"

namespace mklrnn {
namespace {

// A packed block of a matrix.
struct Copy {
  const Matrix source;
  Copy* next = nullptr;

  explicit Copy(const Matrix& matrix) : source(matrix) {}
  virtual ~Copy() = default;
  virtual void multiply(Rows left, Rows out, i64 count, Range strip, bool accumulate,
                        bool backwards) const = 0;

  bool is_of(const Matrix& matrix) const {
    return source.data == matrix.data && source.rows == matrix.rows && source.columns == matrix.columns &&
           source.row_stride == matrix.row_stride && source.column_stride == matrix.column_stride;
  }
};

template <class Format>
class CopyIn final : public Copy {
 public:
  static std::unique_ptr<Copy> of(const Matrix& matrix) {
    Format format(matrix);
    if (!format.fits()) return CopyIn<Plain>::of(matrix);
    return std::make_unique<CopyIn>(matrix, std::move(format));
  }

  CopyIn(const Matrix& matrix, Format format)
      : Copy(matrix), format_(std::move(format)), panels_{format_, nullptr, matrix.rows, matrix.columns} {
    char* const memory = memory_.reserve(spread_over_cache(panels_.bytes(matrix)));
    panels_.numbers = reinterpret_cast<typename Format::Stored*>(memory);
    panels_.pack(matrix);
  }

  void multiply(Rows left, Rows out, i64 count, Range strip, bool accumulate, bool backwards) const override {
    panels_.multiply(left, out, count, strip, accumulate, backwards);
  }

 private:
  const Format format_;
  Scratch memory_;
  Panels<Format> panels_;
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
      if (!own) own = CopyIn<MKLRNN_FORMAT>::of(block);
      own->next = first;
      if (copies_.compare_exchange_strong(first, own.get())) return reinterpret_cast<char*>(own.release());
    }
  }

 private:
  void multiply_packed(const Factor& factor, Rows out, i64 count, bool accumulate,
                       bool backwards) const override {
    const Matrix& matrix = *factor.matrix;
    if (!matrix.is_kept) return SimdEngine::multiply_packed(factor, out, count, accumulate, backwards);
    const Copy& copy = *reinterpret_cast<const Copy*>(matrix.packed);
    copy.multiply(factor.left, out, count, {matrix.first_column, matrix.columns}, accumulate, backwards);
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
