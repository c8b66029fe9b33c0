// The primitives `argsort` and `sort`, for one token. Equal numbers keep their order, and NaNs come last.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "vector.h"

namespace mklrnn::routines {

// Numbers as unsigned integers that sort alike.
template <class T>
struct Keys {
  using Key = std::make_unsigned_t<Signed<sizeof(T)>>;
  static constexpr Key kSign = std::is_signed_v<T> ? Key(1) << (8 * sizeof(T) - 1) : 0;

  static MKLRNN_INLINE Key of(T x) {
    Key bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    if constexpr (kIsFloat<T>) return x != x ? ~Key(0) : bits ^ (spread_sign(bits) | kSign);
    else return bits ^ kSign;
  }

  static MKLRNN_INLINE T number(Key key) {
    const Key bits = kIsFloat<T> ? key ^ (spread_sign(~key) | kSign) : key ^ kSign;
    T x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
  }

 private:
  // All ones if the highest bit is set, else zeros.
  static MKLRNN_INLINE Key spread_sign(Key bits) { return Signed<sizeof(T)>(bits) >> (8 * sizeof(T) - 1); }
};

// A number, and its place in the row.
template <class T>
struct Ranked {
  using Key = typename Keys<T>::Key;
  Key key;
  i64 place;

  // The two zeros are equal.
  static MKLRNN_INLINE Key key_of(T x) { return Keys<T>::of(x == 0 ? 0 : x); }

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : place < other.place;
  }
};

// A stable sort by key_of(item), with `kBits` of that at a time, from the lowest.
template <int kBits, class Item, class KeyOf>
void sort_by_digits(std::vector<Item>& items, std::vector<Item>& spare, KeyOf key_of) {
  constexpr int kDigits = divide_up(8 * sizeof(key_of(items[0])), kBits), kBase = 1 << kBits;
  const auto digit = [&](const Item& item, int n) { return key_of(item) >> n * kBits & (kBase - 1); };
  std::vector<size_t> counts(kDigits * kBase);
  for (const Item& item : items) {
    MKLRNN_UNROLL
    for (int n = 0; n < kDigits; ++n) ++counts[n * kBase + digit(item, n)];
  }
  spare.resize(items.size());
  for (int n = 0; n < kDigits; ++n) {
    size_t* const starts = &counts[n * kBase];
    if (starts[digit(items[0], n)] == items.size()) continue;
    for (size_t value = 0, start = 0; value < kBase; ++value) start += std::exchange(starts[value], start);
    for (const Item& item : items) spare[starts[digit(item, n)]++] = item;
    items.swap(spare);
  }
}

// The order of items must be that of their keys, and among equal keys that in which they come.
template <class Item, class KeyOf>
void sort_items(std::vector<Item>& items, std::vector<Item>& spare, KeyOf key_of) {
  if (items.size() <= 16 * sizeof(key_of(items[0]))) std::sort(items.begin(), items.end());
  else if (items.size() <= 8192) sort_by_digits<8>(items, spare, key_of);
  else sort_by_digits<11>(items, spare, key_of);
}

template <class T>
void sort(T* sorted, const T* x, i64 rows, i64 length, Tools&) {
  std::vector<typename Keys<T>::Key> keys(length), spare;
  for (i64 row = 0; row < rows; ++row, x += length, sorted += length) {
    for (i64 i = 0; i < length; ++i) keys[i] = Keys<T>::of(x[i]);
    sort_items(keys, spare, [](auto key) { return key; });
    for (i64 i = 0; i < length; ++i) sorted[i] = Keys<T>::number(keys[i]);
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
    if (held == length) sort_items(items, spare, [](const Item& each) { return each.key; });
    else std::sort(items.begin(), items.end());
    for (i64 i = 0; i < count; ++i)
      places[i] = from_end ? length - 1 - items[length - 1 - first - i].place : items[first + i].place;
  }
}

}  // namespace mklrnn::routines
