// The primitive `argsort`, for one token. Equal numbers keep their order, and NaNs come last.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "vector.h"

namespace mklrnn::routines {

// A number as an unsigned integer that sorts alike, and its place in the row.
template <class T>
struct Ranked {
  using Key = std::make_unsigned_t<Signed<sizeof(T)>>;
  Key key;
  i64 place;

  static MKLRNN_INLINE Key key_of(T x) {
    constexpr Key kSign = Key(1) << (8 * sizeof(T) - 1);
    if constexpr (kIsFloat<T>) {
      const T plain = x == 0 ? 0 : x;
      Key bits;
      __builtin_memcpy(&bits, &plain, sizeof bits);
      return x != x ? ~Key(0) : bits & kSign ? ~bits : bits | kSign;
    } else {
      return std::is_signed_v<T> ? Key(x) ^ kSign : x;
    }
  }

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : place < other.place;
  }
};

// A byte at a time, from the lowest.
template <class T>
void sort_by_digits(std::vector<Ranked<T>>& items, std::vector<Ranked<T>>& spare) {
  spare.resize(items.size());
  for (unsigned shift = 0; shift < 8 * sizeof(T); shift += 8) {
    size_t starts[257] = {};
    for (const auto& item : items) ++starts[(item.key >> shift & 255) + 1];
    if (starts[(items[0].key >> shift & 255) + 1] == items.size()) continue;
    for (int digit = 1; digit < 256; ++digit) starts[digit] += starts[digit - 1];
    for (const auto& item : items) spare[starts[item.key >> shift & 255]++] = item;
    items.swap(spare);
  }
}

template <class T>
void argsort(i64* places, const T* x, i64 rows, i64 length, i64 first, i64 count, Tools&) {
  using Item = Ranked<T>;
  // The ranks are counted from the nearer end. From the far one, keys and places are both reversed.
  const bool from_end = length - first < first + count;
  const i64 wanted = from_end ? length - first : first + count;
  const typename Item::Key flip = from_end ? -1 : 0;
  std::vector<Item> items, spare;
  for (i64 row = 0; count && row < rows; ++row, x += length, places += count) {
    const auto item = [&](i64 i) {
      return Item{typename Item::Key(Item::key_of(x[from_end ? length - 1 - i : i]) ^ flip), i};
    };
    const i64 held = 16 * wanted < length ? wanted : length;
    items.resize(held);
    for (i64 i = 0; i < held; ++i) items[i] = item(i);
    if (held < length) {
      std::make_heap(items.begin(), items.end());
      // Most numbers lose to the worst one so far by a plain comparison.
      const auto value = [&](i64 i) { return x[from_end ? length - 1 - i : i]; };
      T worst = value(items[0].place);
      for (i64 i = held; i < length; ++i) {
        if (from_end ? value(i) <= worst : value(i) >= worst) continue;
        if (item(i).key >= items[0].key) continue;
        std::pop_heap(items.begin(), items.end());
        items.back() = item(i);
        std::push_heap(items.begin(), items.end());
        worst = value(items[0].place);
      }
    }
    if (held == length && held > 16 * i64(sizeof(T))) sort_by_digits(items, spare);
    else std::sort(items.begin(), items.end());
    for (i64 i = 0; i < count; ++i)
      places[i] = from_end ? length - 1 - items[length - 1 - first - i].place : items[first + i].place;
  }
}

}  // namespace mklrnn::routines
