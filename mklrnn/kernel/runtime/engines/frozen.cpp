// The library of an engine for matrices that never change; the same headers come first as for engine.cpp.
// It packs each matrix at its first use, and keeps the copy for every shape of call, thread and forked child.
#include <string.h>

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "loop/strips.h"

namespace mklrnn {

// One of a call's arrays, as `ops/frozen.py` describes it.
struct FrozenArray {
  i64 is_frozen;
  const float* scales[2];  // along each axis, if its numbers are integers
};

namespace {

using Copy = KeptIn<MKLRNN_FORMAT>;

class FrozenEngine final : public EngineIn<Plain> {
 public:
  explicit FrozenEngine(Span<const FrozenArray> arrays) : arrays_(arrays.begin(), arrays.end()) {
    keeps_copies = true;
  }

  ~FrozenEngine() {
    for (Entry* entry = entries_; entry;) delete std::exchange(entry, entry->next);
  }

  void keep(const Block& block, const Array& array, Range columns, Matrix& strip) const override {
    if (!arrays_[block.array].is_frozen || !block.rows || !columns.size) return;
    Block held = block;
    if (Copy::kHoldsOneStrip) held.column += columns.first, held.columns = columns.size;
    else strip.first_column = columns.first;
    strip.kept = copy_of(held, array);
  }

 private:
  struct Entry {
    Block block;
    std::unique_ptr<Kept> copy;
    Entry* next;
  };

  // There is no lock, which a fork could leave taken. Threads that meet in a first call each pack, and all
  // but one drop their copy.
  const Kept* copy_of(const Block& block, const Array& array) const {
    std::unique_ptr<Entry> own;
    for (Entry* first = entries_;;) {
      for (Entry* entry = first; entry; entry = entry->next)
        if (!memcmp(&entry->block, &block, sizeof block)) return entry->copy.get();
      if (!own) own.reset(new Entry{block, std::unique_ptr<Kept>(Copy::of(given(block, array))), nullptr});
      own->next = first;
      if (entries_.compare_exchange_strong(first, own.get())) return own.release()->copy.get();
    }
  }

  Matrix given(const Block& block, const Array& array) const {
    Matrix matrix = strip_of(block, array.data, array, {0, block.columns}, sizeof(MKLRNN_FORMAT::Given));
    if (const auto& scales = arrays_[block.array].scales; scales[0]) {
      matrix.row_scales = scales[block.transposed] + block.row;
      matrix.column_scales = scales[!block.transposed] + block.column;
    }
    return matrix;
  }

  const std::vector<FrozenArray> arrays_;
  mutable std::atomic<Entry*> entries_{nullptr};
};

}  // namespace

// For the calls of one cell. The scales must outlive it. Null if there is no memory.
MKLRNN_EXPORT Engine* mklrnn_new_engine(const FrozenArray* arrays, int count) try {
  return new FrozenEngine({arrays, count});
} catch (const std::bad_alloc&) {
  return nullptr;
}

MKLRNN_EXPORT void mklrnn_delete_engine(Engine* engine) { delete static_cast<FrozenEngine*>(engine); }

}  // namespace mklrnn
