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
      if (idle_[i].size >= bytes && idle_[i].size - bytes <= bytes / 2) return remove(i);
    // A new block takes the place of idle ones, so that keeping them raises our peak by little. With no spare
    // ones, blocks of two sizes would displace each other at every call.
    shrink_to(max(idle_bytes_ - bytes, kSpareBytes));
    // With the reserve, the block of a matrix's gradient can hold a packed copy, which is padded.
    return allocate(bytes, kAlignment, bytes / 16);
  }

  void give_back(void* block) {
    const Memory memory = usable_part(block);
    if (memory.size < kSmallest || memory.size > kMaxKept) return free(block);
    if (count_ == kMaxBlocks) free(remove(0));
    shrink_to(kMaxKept - memory.size);
    idle_[count_++] = memory;
    idle_bytes_ += memory.size;
  }

  Span<const Memory> idle() const { return {idle_, count_}; }

  void move_to(Recycler& other) {
    for (const Memory& memory : idle()) other.give_back(memory.items);
    count_ = 0;
    idle_bytes_ = 0;
  }

  // Empty if the block is not aligned, as after NumPy has resized it.
  static Memory usable_part(void* block) {
    const bool aligned = reinterpret_cast<i64>(block) % kCacheLine == 0;
    return {static_cast<char*>(block), aligned ? i64(malloc_usable_size(block)) : 0};
  }

 private:
  // A large array of NumPy's starts 16 bytes into a page. With an output less than 100 bytes further on, the
  // processor would take each load from it for one of the last stores, and wait.
  static constexpr i64 kAlignment = 256;
  static constexpr int kMaxBlocks = 64;
  static constexpr i64 kSpareBytes = 8 << 20;

  void* remove(int index) {
    const Memory memory = idle_[index];
    for (--count_; index < count_; ++index) idle_[index] = idle_[index + 1];
    idle_bytes_ -= memory.size;
    return memory.items;
  }

  void shrink_to(i64 bytes) {
    while (count_ && idle_bytes_ > bytes) free(remove(0));
  }

  Memory idle_[kMaxBlocks];  // oldest first
  int count_ = 0;
  i64 idle_bytes_ = 0;
};

}  // namespace mklrnn
