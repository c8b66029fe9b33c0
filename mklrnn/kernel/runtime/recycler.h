// Memory for large outputs. malloc hands such blocks back to the system as soon as they are freed, and to
// fault them in again takes a tenth of a training step. So freed ones are kept for the next call.
#pragma once

#include <malloc.h>

#include "memory.h"

namespace mklrnn {

// The blocks are malloc's. Calls must not overlap.
class Recycler {
 public:
  static constexpr i64 kSmallest = 64 << 10;

  // Null if there is no memory.
  void* take(i64 bytes) {
    for (int i = count_ - 1; i >= 0; --i)
      if (const i64 size = malloc_usable_size(idle_[i]); size >= bytes && size - bytes <= bytes / 2)
        return remove(i);
    // A new block takes the place of idle ones, so that keeping them does not raise our peak.
    shrink_to(idle_bytes_ - bytes);
    return allocate(bytes, kCacheLine);
  }

  void give_back(void* block) {
    const i64 size = malloc_usable_size(block);
    if (size < kSmallest || size > kMostKept) return free(block);
    if (count_ == kMostBlocks) free(remove(0));
    shrink_to(kMostKept - size);
    idle_[count_++] = block, idle_bytes_ += size;
  }

 private:
  static constexpr int kMostBlocks = 64;

  void* remove(int index) {
    void* const block = idle_[index];
    for (--count_; index < count_; ++index) idle_[index] = idle_[index + 1];
    idle_bytes_ -= malloc_usable_size(block);
    return block;
  }

  void shrink_to(i64 bytes) {
    while (count_ && idle_bytes_ > bytes) free(remove(0));
  }

  void* idle_[kMostBlocks] = {};  // oldest first
  int count_ = 0;
  i64 idle_bytes_ = 0;
};

}  // namespace mklrnn
