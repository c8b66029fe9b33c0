// Scratch memory. Failure to get it throws std::bad_alloc.
#pragma once

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>
#include <utility>

#include "base.h"

namespace mklrnn {

constexpr i64 kPage = 4 << 10, kHugePage = 2 << 20;

// The second-level cache that work is cut for. It is not asked of the processor, since the bits of a result
// depend on the cut, and the cores of one processor can differ.
constexpr i64 kCacheBytes = 1 << 20;

// The most memory that is kept from one call for the next, as scratch and again as outputs.
constexpr i64 kMaxKept = 256 << 20;

// A block for `free`, or null. A large one asks for huge pages, which spare page faults and the TLB.
// `reserve` bytes follow, which cost no memory until they are used.
inline void* allocate(i64 bytes, i64 alignment, i64 reserve = 0) {
  void* block;
  if (posix_memalign(&block, alignment, size_t(bytes) + reserve)) return nullptr;
#ifdef MADV_HUGEPAGE
  const i64 skip = -reinterpret_cast<i64>(block) & (kPage - 1);
  if (bytes >= kHugePage) madvise(static_cast<char*>(block) + skip, bytes - skip, MADV_HUGEPAGE);
#endif
  return block;
}

// The size to ask for packed weights. A huge page spreads them evenly over the sets of the second-level
// cache. It may double their size.
inline i64 spread_over_cache(i64 bytes) {
  return bytes >= kHugePage / 2 ? round_up(bytes, kHugePage) : bytes;
}

// A block that grows on demand, losing its contents, and is kept so that later calls meet no page faults.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { free(data_); }

  i64 bytes() const { return bytes_; }

  char* reserve(i64 bytes) {
    if (bytes <= bytes_) return static_cast<char*>(data_);
    release();
    if (!(data_ = allocate(bytes, bytes >= kHugePage ? kHugePage : kCacheLine))) throw std::bad_alloc();
    bytes_ = bytes;
    return static_cast<char*>(data_);
  }

  void swap(Scratch& other) {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
  }

  void release() {
    free(data_);
    data_ = nullptr;
    bytes_ = 0;
  }

 private:
  void* data_ = nullptr;
  i64 bytes_ = 0;
};

// The calling thread's own, for one `Purpose`.
template <class Purpose = void>
Scratch& thread_scratch() {
  static thread_local Scratch scratch;
  return scratch;
}

// The same, for as long as this object lives, even if a signal handler calls us again meanwhile. An unusually
// large block is then freed.
template <class Purpose>
struct BorrowedScratch : Scratch {
  BorrowedScratch() { swap(thread_scratch<Purpose>()); }
  ~BorrowedScratch() {
    if (bytes() <= kMaxKept / 16) swap(thread_scratch<Purpose>());
  }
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

// Calls take_pieces(arena) twice: to measure the pieces, and then to place them in `scratch`.
template <class TakePieces>
void measure_and_place(Scratch& scratch, TakePieces take_pieces) {
  Arena measuring;
  take_pieces(measuring);
  Arena placing(scratch.reserve(measuring.used()));
  take_pieces(placing);
}

}  // namespace mklrnn
