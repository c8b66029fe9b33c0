// The time loop: the one for every cell, direction, schedule, dtype and engine.
#pragma once

#include <vector>

#include "weights.h"

namespace mklrnn {

// What one thread needs to describe a task to a kernel or an engine.
struct Desk {
  char** rows;
  Sum* sums;
  Factor* factors;
  Matrix* matrices;
};

// What the lanes of a call have in common.
struct Shared {
  const Call& call;
  const Schedule& schedule;
  const Tuning& tuning;
  const Weights& weights;
  Control& control;
  std::vector<Desk> desks;  // one for each thread
  char* zeros;              // a row as wide as any
};

class Lane {
 public:
  // A lane but the first adds to its own copy of each output that all sequences share.
  Lane(const Shared& shared, i64 index, Arena& arena)
      : shared_(shared),
        plan_(*shared.call.plan),
        engine_(*shared.call.engine),
        tuning_(shared.tuning),
        index_(index),
        tokens_(arena.take<Token>(tuning_.capacity)) {
    storages_.reserve(plan_.arrays.size + plan_.buffers.size);
    for (i64 i = 0; i < plan_.arrays.size; ++i) {
      const Array& array = shared.call.arrays[i];
      const bool own = index && plan_.arrays[i].is_shared();
      storages_.push_back(
          {own ? arena.take(array.bytes) : array.data, {array.strides[0], array.strides[1]}, kNone});
    }
    for (const Buffer& buffer : plan_.buffers) {
      const i64 stride = padded_stride(buffer.width * engine_.item_size);
      const i64 rows = (buffer.life & kWholeChunk ? tuning_.capacity : tuning_.rows) *
                       (buffer.life & kUntilNextStep ? 2 : 1);
      storages_.push_back({arena.take(rows, stride), {stride, 0}, buffer.life});
    }
  }

  char* data(i64 array) const { return storages_[array].data; }

  void run(Team& team) {
    clear(team, kSharedSum);
    for (i64 group = index_; group < tuning_.groups; group += tuning_.lanes) {
      const std::vector<Sequence> sequences = shared_.schedule.group(group, tuning_.groups);
      run_group(team, {sequences.data(), i64(sequences.size())});
    }
    if (!has_run_) clear(team, kCoveredSum);
  }

 private:
  struct Storage {
    char* data;
    i64 strides[2];  // an array's; a buffer has only the first
    i64 life;        // kNone for an array
  };

  using Tokens = Span<const Token>;

  void run_group(Team& team, Span<const Sequence> sequences) {
    Walk walk(shared_.schedule, sequences, tuning_.rows, tuning_.capacity);
    std::vector<i64> live;
    bool backwards = false;
    while (const i64 count = walk.next_chunk(tokens_, live)) {
      run_phase(team, kBefore, {tokens_, count}, false);
      const Token* step = tokens_;
      for (const i64 rows : live) {
        run_phase(team, kStep, {step, rows}, backwards = !backwards);
        step += rows;
      }
      run_phase(team, kAfter, {tokens_, count}, false);
      has_run_ = true;
      if (shared_.control.stopped()) return;
    }

    i64 empty = 0;
    for (const Sequence& sequence : sequences) {
      if (!sequence.length) tokens_[empty++] = {sequence.row, {0, 0, 0}, {}, {}};
      for (i64 i = 0; i < plan_.arrays.size; ++i)
        if (plan_.arrays[i].role == kTokenOutput)
          shared_.schedule.clear_skipped(sequence, shared_.call.arrays[i],
                                         plan_.arrays[i].width * engine_.item_size);
    }
    if (empty) run_phase(team, kNoSteps, {tokens_, empty}, false);
  }

  void run_phase(Team& team, Phase phase, Tokens tokens, bool backwards) const {
    for (const Task& task : plan_.tasks[phase]) {
      const i64 cost = cost_of(task, tokens.size);
      // The weights of a product were cut once, for the most rows that it can have.
      const i64 parts =
          tuning_.parts(task.kind == kMultiply ? cost_of(task, tuning_.usage[phase].rows) : cost);
      const auto run_part = [this, &task, tokens, parts, backwards](i64 part, i64 thread) {
        const Desk& desk = shared_.desks[thread];
        if (task.kind == kMultiply) return multiply(task, tokens, part, parts, backwards, desk);
        if (task.kind == kPointwise) return pointwise(task, tokens, share(tokens.size, part, parts), desk);
        const Range columns = share(task.width, part, parts, engine_.column_unit);
        if (!columns.size) return;
        if (task.kind == kOuter) return outer(task.products[0], tokens, columns, desk);
        transfer(task, tokens, columns, desk);
      };
      team.run(parts, cost >= kWorthSharing, cost + kOverhead, run_part);
    }
  }

  void multiply(const Task& task, Tokens tokens, i64 part, i64 parts, bool backwards, Desk desk) const {
    i64 count = 0;
    for (const Product& product : task.products) {
      const Range columns = share(product.width, part, parts, engine_.column_unit);
      if (!columns.size) continue;
      desk.sums[count++] = {locate(product.view, columns.first, tokens, desk),
                            {desk.factors, product.terms.size},
                            bool(product.accumulate)};
      for (const Term& term : product.terms)
        *desk.factors++ = {locate(term.left, 0, tokens, desk), &shared_.weights.strip(term.block, part)};
    }
    if (count) engine_.multiply({desk.sums, count}, tokens.size, backwards);
  }

  void pointwise(const Task& task, Tokens tokens, Range rows, Desk desk) const {
    const Rows table = desk.rows;
    for (const View& view : task.views) locate(view, 0, {tokens.items + rows.first, rows.size}, desk);
    task.kernel(table, rows.size, task.width, engine_.math);
  }

  void outer(const Product& product, Tokens tokens, Range columns, Desk desk) const {
    for (i64 i = 0; i < product.terms.size; ++i) {
      const Block& block = plan_.blocks[product.terms[i].block];
      desk.matrices[i] =
          strip_of(block, data(block.array), shared_.call.arrays[block.array], columns, engine_.item_size);
      desk.factors[i] = {locate(product.terms[i].left, 0, tokens, desk), &desk.matrices[i]};
    }
    engine_.outer({locate(product.view, columns.first, tokens, desk),
                   {desk.factors, product.terms.size},
                   product.accumulate || has_run_},
                  tokens.size);
  }

  void transfer(const Task& task, Tokens tokens, Range columns, Desk desk) const {
    const Rows to = locate(task.views[0], columns.first, tokens, desk, true);
    const Rows from = locate(task.views[1], columns.first, tokens, desk);
    if (task.kind == kAdd) return engine_.add(to, from, tokens.size, columns.size);
    for (i64 r = 0; r < tokens.size; ++r) memcpy(to[r], from[r], columns.size * engine_.item_size);
  }

  // Puts on the desk the address, for each token, of the row of `view` from `column` on.
  Rows locate(const View& view, i64 column, Tokens tokens, Desk& desk, bool writing = false) const {
    char** const rows = desk.rows;
    desk.rows += tokens.size;
    char* const absent = writing ? nullptr : shared_.zeros;
    const i64 skip = column * engine_.item_size, when = 1 + view.step;
    const auto fill = [&](auto address) {
      for (i64 r = 0; r < tokens.size; ++r) rows[r] = address(tokens[r]);
    };
    if (view.storage == kNone) {
      fill([=](const Token&) { return absent; });
    } else {
      const Storage storage = storages_[view.storage];
      char* const base = storage.data + view.offset + skip;
      if (storage.life == kNone)
        fill([=](const Token& token) {
          return base + most(token.times[when], 0) * storage.strides[0] + token.row * storage.strides[1];
        });
      else if (view.step)
        fill([=](const Token& token) { return base + token.last_places[storage.life] * storage.strides[0]; });
      else fill([=](const Token& token) { return base + token.places[storage.life] * storage.strides[0]; });
    }
    for (i64 r = 0; view.step && r < tokens.size; ++r) {
      if (tokens[r].times[when] != kNone) continue;
      const Storage* const edge = view.edge == kNone ? nullptr : &storages_[view.edge];
      rows[r] = edge ? edge->data + view.edge_offset + skip + tokens[r].row * edge->strides[1] : absent;
    }
    return rows;
  }

  void clear(Team& team, Role role) const {
    for (i64 i = 0; i < plan_.arrays.size; ++i) {
      if (plan_.arrays[i].role != role) continue;
      const i64 bytes = shared_.call.arrays[i].bytes, parts = tuning_.parts(bytes);
      team.run(parts, true, bytes / parts, [array = data(i), bytes, parts](i64 part, i64) {
        const Range range = share(bytes, part, parts, kCacheLine);
        memset(array + range.first, 0, range.size);
      });
    }
  }

  static constexpr i64 kOverhead = 2'000;  // the cost of a task that has nothing to do

  const Shared& shared_;
  const Plan& plan_;
  const Engine& engine_;
  const Tuning& tuning_;
  const i64 index_;
  Token* const tokens_;
  std::vector<Storage> storages_;
  bool has_run_ = false;  // any chunk
};

}  // namespace mklrnn
