// The one table of costs. The unit is a multiply-add, of which a core does some 50,000 in a microsecond.
#pragma once

#include "base.h"

namespace mklrnn {

// Of work.
constexpr i64 kMoveCost = 8;           // to read or write a number that is not in the nearest caches
constexpr i64 kExpCost = 24;           // of an exponential, or of a function like it
constexpr i64 kFetchCost = 4;          // of a byte of weights from beyond the second-level cache
constexpr i64 kTaskCost = 2'000;       // of a task that has nothing to do
constexpr i64 kHandoverCost = 40'000;  // to share a task, for each doubling of the threads that share it

// The work that repays a thread.
constexpr i64 kWorthSharing = 120'000;        // of a task, for a second thread that is waiting
constexpr i64 kWorthAPart = 150'000;          // for each thread that is waiting, beyond that
constexpr i64 kWorthABand = 1'000'000;        // for each in a convolution, where it copies its own borders
constexpr i64 kWorthWaking = 2'000'000;       // for each thread of a call, since workers fall asleep
constexpr i64 kWorthWakingLate = 10'000'000;  // of a task that follows steps in which the workers had no part
constexpr i64 kAlwaysShared = 200'000'000;    // less work may stay with the caller; see `Sharing`

// The work between two events.
constexpr i64 kPollCost = 20'000'000;      // between two looks at the clock, for Ctrl-C
constexpr i64 kLargePart = 32'000'000;     // several threads cut larger parts further, since cores differ
constexpr i64 kLongestPart = 500'000'000;  // so does a single thread, to hear Ctrl-C

// How many of `limit` threads share work of this cost, if each is to have `each` at least.
constexpr i64 threads_for(double cost, i64 each, i64 limit) {
  return cost >= double(each) * limit ? limit : max(cost / each, 1);
}

}  // namespace mklrnn
