// Scratch memory. Failure to get it throws std::bad_alloc.
#pragma once

#include <stdlib.h>
#include <sys/mman.h>

#include <new>

#include "base.h"

namespace mklrnn {

// A block that grows on demand, losing its contents, and is kept so that later calls meet no page faults.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { free(data_); }

  i64 bytes() const { return bytes_; }

  char* reserve(i64 bytes) {
    if (bytes <= bytes_) return static_cast<char*>(data_);
    free(data_);
    data_ = nullptr, bytes_ = 0;
    // Huge pages spare the TLB, and spread packed weights evenly over the sets of the second-level cache.
    const i64 alignment = bytes >= kHugePage / 8 ? kHugePage : kCacheLine;
    bytes = round_up(bytes, alignment);
    if (posix_memalign(&data_, alignment, bytes)) data_ = nullptr, throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (alignment == kHugePage) madvise(data_, bytes, MADV_HUGEPAGE);
#endif
    bytes_ = bytes;
    return static_cast<char*>(data_);
  }

 private:
  static constexpr i64 kHugePage = 2 << 20;
  void* data_ = nullptr;
  i64 bytes_ = 0;
};

// The stride of rows of `bytes`: an odd number of cache lines, so that a column spreads over the cache's
// sets.
inline i64 padded_stride(i64 bytes) { return (divide_up(bytes, kCacheLine) | 1) * kCacheLine; }

// Hands out consecutive pieces of a block. Without a block it only measures.
class Arena {
 public:
  explicit Arena(char* block = nullptr) : block_(block) {}

  i64 used() const { return used_; }

  template <class T = char>
  T* take(i64 count, i64 item_bytes = sizeof(T)) {
    if (double(count) * item_bytes + used_ > 0x1p60) throw std::bad_alloc();
    const i64 offset = used_;
    used_ += round_up(count * item_bytes, kCacheLine);
    return block_ ? reinterpret_cast<T*>(block_ + offset) : nullptr;
  }

 private:
  char* block_;
  i64 used_ = 0;
};

}  // namespace mklrnn
