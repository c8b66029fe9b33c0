// Which tokens each step visits.
//
// Step k takes the k-th token of every sequence that has one. Sequences are sorted by length, so the live
// ones come first and the batch shrinks as they end. A mask's holes are simply stepped over.
#pragma once

#include <string.h>

#include <algorithm>
#include <vector>

#include "loop/tokens.h"

namespace mklrnn {

struct Sequence {
  i64 row, length;
};

class Schedule {
 public:
  std::vector<Sequence> sequences;  // longest first
  i64 tokens = 0;
  bool valid = true;

  explicit Schedule(const Call& call)
      : kind_(call.plan->schedule),
        direction_(call.plan->reverse ? -1 : 1),
        steps_(call.steps),
        array_(kind_ == kDense ? Array{} : call.arrays[call.plan->schedule_array]),
        keys_(call.plan->keys_array == kNone ? Array{} : call.arrays[call.plan->keys_array]) {
    list(call);
  }

  // Again, for a call that differs from the first in its batch and its lengths.
  void list(const Call& call) {
    sequences.resize(call.batch);
    tokens = 0;
    if (kind_ == kStarts) valid = integer(0) == 0 && integer(call.batch) == steps_;
    for (i64 row = 0; row < call.batch && valid; ++row) {
      sequences[row] = {row, length(row)};
      valid = sequences[row].length >= 0 && sequences[row].length <= steps_;
      if (valid) tokens += sequences[row].length;
    }
    valid = valid && keys_fit(call);
    if (kind_ != kDense)
      std::sort(sequences.begin(), sequences.end(), [](const Sequence& a, const Sequence& b) {
        return a.length != b.length ? a.length > b.length : a.row < b.row;
      });
  }

  i64 direction() const { return direction_; }
  i64 longest() const { return sequences.empty() ? 0 : sequences[0].length; }

  bool has_holes() const { return kind_ == kMask; }
  bool has_keys() const { return keys_.data; }

  i64 key(i64 time, i64 row) const {
    return *reinterpret_cast<const i64*>(keys_.data + time * keys_.strides[0] + row * keys_.strides[1]);
  }

  // The sequences of one of `groups` groups of near-equal work, longest first. Groups are cut at
  // multiples of `unit`.
  std::vector<Sequence> group(i64 group, i64 groups, i64 unit) const {
    const i64 batch = sequences.size();
    if (kind_ == kDense) {
      const Range rows = share(batch, group, groups, unit);
      return {sequences.begin() + rows.first, sequences.begin() + rows.first + rows.size};
    }
    std::vector<Sequence> members;
    // Threads that wrote neighbouring rows would take their cache lines from each other.
    if (are_blocks_even(groups, unit)) {
      const Range rows = share(batch, group, groups, unit);
      for (const Sequence& sequence : sequences)
        if (sequence.row >= rows.first && sequence.row < rows.stop()) members.push_back(sequence);
      return members;
    }
    for (i64 first = 0; first < batch; first += groups) {
      const bool dealt_back = first / groups % 2;  // and forth
      const i64 member = first + (dealt_back ? groups - 1 - group : group);
      if (member < batch) members.push_back(sequences[member]);
    }
    return members;
  }

  // The time of the token that is visited after the one at `time` (kNone: before any). There must be one.
  i64 following(const Sequence& sequence, i64 time) const {
    if (time != kNone) {
      time += direction_;
    } else {
      const i64 first = kind_ == kStarts ? integer(sequence.row) : 0;
      const i64 span = kind_ == kMask ? steps_ : sequence.length;
      time = direction_ > 0 ? first : first + span - 1;
    }
    while (kind_ == kMask && !masked_in(time, sequence.row)) time += direction_;
    return time;
  }

  bool skips_rows_of(const Array& output) const { return kind_ != kDense || output.length > steps_; }

  // Writes zeros over the rows of `output` that belong to `sequence` and are never visited.
  void clear_skipped(const Sequence& sequence, const Array& output, i64 row_bytes) const {
    if (kind_ == kStarts || !row_bytes) return;
    const bool masked = kind_ == kMask;
    for (i64 time = masked ? 0 : sequence.length; time < output.length; ++time) {
      const bool visited = masked && time < steps_ && masked_in(time, sequence.row);
      if (!visited)
        memset(output.data + time * output.strides[0] + sequence.row * output.strides[1], 0, row_bytes);
    }
  }

 private:
  // Whether no block of adjacent sequences would have a tenth more than its share of the tokens. With many
  // groups it would take too long to tell.
  bool are_blocks_even(i64 groups, i64 unit) const {
    if (groups > 16) return false;
    for (i64 group = 0; group < groups; ++group) {
      const Range rows = share(sequences.size(), group, groups, unit);
      i64 own = 0;
      for (const Sequence& x : sequences) own += x.row >= rows.first && x.row < rows.stop() ? x.length : 0;
      if (double(own) * sequences.size() > 1.1 * tokens * rows.size) return false;
    }
    return true;
  }

  i64 integer(i64 row) const { return *reinterpret_cast<const i64*>(array_.data + row * array_.strides[1]); }
  bool masked_in(i64 time, i64 row) const {
    return array_.data[time * array_.strides[0] + row * array_.strides[1]];
  }

  bool keys_fit(const Call& call) const {
    for (i64 i = 0; i < call.plan->arrays.size; ++i)
      for (i64 time = 0; call.plan->arrays[i].keyed && time < steps_; ++time)
        for (i64 row = 0; row < (kind_ == kStarts ? 1 : call.batch); ++row)
          if (key(time, row) < 0 || key(time, row) >= call.arrays[i].length) return false;
    return true;
  }

  i64 length(i64 row) const {
    if (kind_ == kLengths) return integer(row);
    if (kind_ == kStarts) return integer(row + 1) < integer(row) ? kNone : integer(row + 1) - integer(row);
    if (kind_ == kDense) return steps_;
    i64 count = 0;
    for (i64 time = 0; time < steps_; ++time) count += masked_in(time, row);
    return count;
  }

  const i64 kind_, direction_, steps_;
  const Array array_, keys_;
};

// Lists the tokens of a group of sequences, a chunk of steps at a time.
class ChunkReader {
 public:
  // Buffers have `rows` rows for a step and `capacity` for a chunk, or twice that if the next step reads
  // them.
  ChunkReader(const Schedule& schedule, Span<const Sequence> sequences, i64 rows, i64 capacity)
      : schedule_(schedule),
        sequences_(sequences),
        stride_(round_up(sequences.size, kIndexLanes)),
        cursors_(kCursorColumns * stride_),
        rows_(rows),
        capacity_(capacity) {
    for (i64 slot = 0; slot < sequences.size; ++slot) {
      cursor(kRow)[slot] = sequences[slot].row;
      cursor(kLength)[slot] = sequences[slot].length;
      cursor(kLastTime)[slot] = kNone;
      if (sequences[slot].length) cursor(kNextTime)[slot] = schedule.following(sequences[slot], kNone);
    }
  }

  // Fills `tokens` with the next steps before `stop`, one after another, and `live` with the size of each.
  // Returns their sum.
  i64 next_chunk(Tokens tokens, std::vector<i64>& live, i64 stop) {
    i64 count = 0;
    for (live.clear(); step_ < stop; ++step_) {
      while (sequences_.size && sequences_[sequences_.size - 1].length <= step_) --sequences_.size;
      if (!sequences_.size || count + sequences_.size > capacity_) break;
      if (sequences_.size == 1 && !schedule_.has_holes()) {
        const i64 steps = min(min(stop, sequences_[0].length) - step_, capacity_ - count);
        advance_alone(tokens.part({count, steps}), count);
        live.insert(live.end(), steps, 1);
        count += steps;
        step_ += steps - 1;
        continue;
      }
      advance(tokens.part({count, sequences_.size}), count);
      live.push_back(sequences_.size);
      count += sequences_.size;
    }
    for (i64 i = 0; schedule_.has_keys() && i < count; ++i)
      tokens[kKey][i] = schedule_.key(tokens[kTime][i], tokens[kSequence][i]);
    if (count) ++chunk_;
    return count;
  }

  void end() { sequences_.size = 0; }

 private:
  // What is kept of the sequence in each slot.
  enum CursorColumn { kRow, kLength, kLastTime, kNextTime, kLastChunkPlace, kCursorColumns };

  i64* cursor(CursorColumn column) { return cursors_.data() + column * stride_; }

  using Indices = Vector<i64, kIndexLanes>;

  // A vector of tokens. `position` is their number in the chunk, and the last two are of those before them.
  struct Lanes {
    Indices slot, step, position, row, length, time, last_time, last_chunk_place;
  };

  // A buffer that the next step reads has two halves, which steps or chunks take in turn.
  i64 chunk_half() const { return chunk_ % 2 * capacity_; }

  // Writes them from `first` on, and returns the times of the tokens that follow them.
  MKLRNN_INLINE Indices write(Tokens tokens, i64 first, const Lanes& own) const {
    const auto put = [&](i64 column, Indices v) { store(tokens[column] + first, v, Whole<kIndexLanes>{}); };
    const i64 direction = schedule_.direction();
    const Indices half = -(own.step & 1) & rows_;
    const Indices next = own.step + 1 < own.length ? own.time + direction : filled<Indices>(kNone);
    put(kSequence, own.row);
    put(kTime - direction, own.last_time);
    put(kTime, own.time);
    put(kTime + direction, next);
    put(kPlace, own.slot);
    put(kPlace + kUntilNextStep, own.slot + half);
    put(kPlace + kWholeChunk, own.position);
    put(kPlace + kWholeChunk + kUntilNextStep, own.position + chunk_half());
    put(kLastPlace + kUntilNextStep, own.slot + (rows_ - half));
    put(kLastPlace + kWholeChunk + kUntilNextStep, own.last_chunk_place);
    return next;
  }

  // Writes the tokens of several steps of the only sequence, as `advance` does those of one step.
  void advance_alone(Tokens steps, i64 position) {
    const i64 direction = schedule_.direction(), last = steps.size - 1;
    const auto all = [&](CursorColumn column) { return filled<Indices>(*cursor(column)); };
    for (i64 j = 0; j < steps.size; j += kIndexLanes) {
      const Indices i = counting_from<Indices>(j), time = all(kNextTime) + (direction > 0 ? i : -i);
      write(steps, j,
            {Indices{}, step_ + i, position + i, all(kRow), all(kLength), time,
             i ? time - direction : all(kLastTime),
             i ? i + (position + chunk_half() - 1) : all(kLastChunkPlace)});
    }
    *cursor(kLastTime) = steps[kTime][last];
    *cursor(kNextTime) = steps[kTime + direction][last];
    *cursor(kLastChunkPlace) = position + last + chunk_half();
  }

  // Writes the tokens of a step, of which the first is the chunk's token number `position`.
  MKLRNN_INLINE void advance(Tokens step, i64 position) {
    const i64 direction = schedule_.direction();
    for (i64 j = 0; j < step.size; j += kIndexLanes) {
      const auto at = [&](CursorColumn column) { return load(cursor(column) + j, Whole<kIndexLanes>{}); };
      const auto keep = [&](CursorColumn column, Indices v) {
        store(cursor(column) + j, v, Whole<kIndexLanes>{});
      };
      const Indices slot = counting_from<Indices>(j), time = at(kNextTime);
      keep(kNextTime, write(step, j,
                            {slot, filled<Indices>(step_), slot + position, at(kRow), at(kLength), time,
                             at(kLastTime), at(kLastChunkPlace)}));
      keep(kLastTime, time);
      keep(kLastChunkPlace, slot + (position + chunk_half()));
    }
    for (i64 slot = 0; schedule_.has_holes() && slot < step.size && step_ + 1 < sequences_[slot].length;
         ++slot) {
      const i64 next = schedule_.following(sequences_[slot], step[kTime][slot]);
      if (next != step[kTime][slot] + direction)
        step[kTime + direction][slot] = cursor(kNextTime)[slot] = next;
    }
  }

  const Schedule& schedule_;
  Span<const Sequence> sequences_;  // those that are still live
  const i64 stride_;
  std::vector<i64> cursors_;
  const i64 rows_, capacity_;
  i64 step_ = 0, chunk_ = 0;
};

}  // namespace mklrnn
