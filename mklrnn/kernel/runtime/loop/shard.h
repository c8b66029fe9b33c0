// The time loop: the one for every cell, direction, schedule, dtype and engine.
#pragma once

#include <optional>
#include <vector>

#include "loop/add_rows.h"
#include "loop/runs.h"
#include "loop/weights.h"
#include "sums.h"

namespace mklrnn {

// What one thread needs to describe a task to a kernel or an engine.
struct TaskArguments {
  char** rows;
  Sum* sums;
  Factor* factors;
  Matrix* matrices;
  char* scratch;

  // With room for the most that any task needs.
  static TaskArguments in(Arena& arena, const Plan& plan, const Tuning& tuning) {
    i64 locations = 0, rows = 0, scratch = 0;
    for (const auto& tasks : plan.tasks)
      for (const Task& task : tasks) {
        i64 own = task.locations.size;
        for (const Product& product : task.products) own += 1 + product.terms.size;
        locations = max(locations, own);
        rows = max(rows, own * task.repeats);
        scratch = max(scratch, task.scratch);
      }
    return {.rows = arena.take<char*>(rows * tuning.capacity + kIndexLanes),
            .sums = arena.take<Sum>(locations),
            .factors = arena.take<Factor>(locations),
            .matrices = arena.take<Matrix>(locations),
            .scratch = arena.take(scratch)};
  }
};

// Runs the tasks of the kind kLoop; see inner.h. `rows` is as for a kernel.
class Loops {
 public:
  virtual void run(const Task& task, Rows rows, i64 count, const Team& team, i64 thread) = 0;

 protected:
  ~Loops() = default;
};

// What the shards of a call have in common.
struct Shared {
  const Call& call;
  const Schedule& schedule;
  const Tuning& tuning;
  const Weights& weights;
  Control& control;
  std::vector<TaskArguments> arguments;  // one for each thread
  char* zeros = nullptr;                 // a row as wide as any
  Loops* loops = nullptr;

  void fail(Status status, i64 index, i64 length) const {
    __atomic_store_n(&call.outcome->index, index, __ATOMIC_RELAXED);
    __atomic_store_n(&call.outcome->length, length, __ATOMIC_RELAXED);
    control.stop(status);
  }
};

// A kernel's threads. It has a team only if it takes all the tokens of its task.
class KernelWorkers final : public Workers {
 public:
  KernelWorkers(Team* team, Control& control) : team_(team), control_(control) {}

  bool stop_after(double cost) override { return control_.stop_after(cost); }

 private:
  void share(i64 parts, i64 threads, Job job, const void* context) override {
    if (threads > 1) return team_->share(parts, job, context, FloatMode::get());
    for (i64 part = 0; part < parts; ++part) job(context, part);
  }

  Team* const team_;
  Control& control_;
};

// Takes a part of the batch through all its steps.
class alignas(kCacheLine) Shard {
 public:
  // A shard but the first adds to its own copy of each output that all sequences share.
  Shard(const Shared& shared, i64 index, Arena& arena)
      : shared_(shared),
        plan_(*shared.call.plan),
        engine_(*shared.call.engine),
        tuning_(shared.tuning),
        index_(index),
        tokens_(Tokens::in(arena, tuning_.capacity)) {
    storages_.reserve(plan_.arrays.size + plan_.buffers.size);
    for (i64 i = 0; i < plan_.arrays.size; ++i) {
      const Array& array = shared.call.arrays[i];
      const bool own = index && plan_.arrays[i].is_shared();
      const i64 along = plan_.arrays[i].keyed ? kKey : kTime;
      storages_.push_back({.data = own ? arena.take(array.bytes) : array.data,
                           .strides = {array.strides[0], array.strides[1]},
                           .indices = {kTime - 1, along, kTime + 1}});
      if (plan_.arrays[i].is_shared()) sum_in_blocks_if_long(i, arena);
    }
    for (const Buffer& buffer : plan_.buffers) {
      const i64 stride = padded_stride(buffer.bytes);
      if (buffer.lag) {
        const i64 period = clamp(shared.call.steps, 1, buffer.lag + tuning_.steps_in_a_ring(plan_));
        storages_.push_back({.data = arena.take(period * tuning_.rows, stride),
                             .strides = {stride * tuning_.rows, stride},
                             .indices = {},
                             .period = period});
        continue;
      }
      const i64 rows = (buffer.lifetime & kWholeChunk ? tuning_.capacity : tuning_.rows) *
                       (buffer.lifetime & kUntilNextStep ? 2 : 1);
      const i64 own = kPlace + buffer.lifetime % kLifetimes;
      const i64 last = buffer.lifetime & kUntilNextStep ? kLastPlace + buffer.lifetime : own;
      storages_.push_back(
          {.data = arena.take(rows, stride), .strides = {stride, 0}, .indices = {last, own, last}});
    }
  }

  char* data(i64 array) const { return storages_[array].data; }

  // For an inner loop: where each sequence now has its part of an array.
  void move_array(i64 array, Span<char* const> starts) {
    const i64 stride = starts.size > 1 ? i64(starts[1]) - i64(starts[0]) : 0;
    bool is_even = true;
    for (i64 row = 2; row < starts.size; ++row) is_even &= i64(starts[row]) - i64(starts[row - 1]) == stride;
    storages_[array].data = is_even ? starts[0] : nullptr;
    storages_[array].strides[1] = is_even ? stride : 0;
    storages_[array].starts = is_even ? nullptr : starts.items;
  }

  // For a source: where the row of time 0 and sequence 0 would be.
  void move_array(i64 array, char* start, i64 time_stride, i64 batch_stride) {
    storages_[array].data = start;
    storages_[array].strides[0] = time_stride;
    storages_[array].strides[1] = batch_stride;
  }

  // It takes no other steps until it gets the next stretch.
  void set_stretch(Range steps) {
    stretch_ = steps;
    if (runs_) start_runs();
  }

  // For an inner loop. Tokens that make one chunk stay listed for as long as it `has_same_batch`.
  void restart(bool has_same_batch) {
    pass_ = 0;
    if (has_same_batch && keeps_chunk_ && !passes_.empty() && !shared_.control.stopped()) return;
    passes_.clear();
    reader_.reset();
    group_ = index_;
    is_inner_ = true;
    keeps_chunk_ = plan_.schedule == kDense && plan_.until.storage == kNone && tuning_.groups == 1 &&
                   shared_.schedule.tokens <= tuning_.capacity;
  }

  // Goes on from where it stopped, until it is done or the only one that is still `running`.
  MKLRNN_NOINLINE void run(Team& team, const std::atomic<i64>* running = nullptr) {
    Flushing flushing;
    for (; pass_ < passes_.size() || next_chunk(team); ++pass_, task_ = 0) {
      const Pass& pass = passes_[pass_];
      for (; task_ < plan_.tasks[pass.phase].size; ++task_) {
        if (running && running->load(std::memory_order_relaxed) == 1) return;
        const Task& task = plan_.tasks[pass.phase][task_];
        flushing.set(task.flushes);
        run_task(team, task, pass);
      }
      if (pass.phase == kAfter) {
        flushing.set(false);
        has_summed_ = true;
        for (LongSum& sum : long_sums_) sum.sums.count(pass.count, sum.block_tokens);
      }
      if (pass.phase == kStep && runs_ && steps_taken_ > 1) runs_->write_step(tokens_, steps_taken_ - 1);
      if (pass.phase == kStep && plan_.until.storage != kNone) stop_if_told();
    }
  }

  void finish_sums() const {
    for (const LongSum& sum : long_sums_) sum.sums.finish();
  }

 private:
  struct Storage {
    char* data;
    i64 strides[2];  // an array's; a buffer has only the first
    i64 indices[3];  // the column of the tokens that goes with the first stride, for a step of -1, 0 and 1
    i64 period = 0;  // the steps that a ring holds. Its strides are those of the time and of the token's slot
    Rows starts = nullptr;  // of each sequence, in place of `data`, if they do not lie evenly apart

    void add_start(i64 sequence, char*& row) const {
      if (starts) row = starts[sequence] + i64(row);
    }
  };

  // An output that a great many tokens add to.
  struct LongSum {
    BlockSums<float> sums;
    i64 block_tokens;
  };

  // All the tasks of a phase, for some tokens.
  struct Pass {
    Phase phase;
    Tokens tokens;
    i64 count;  // of the tokens that it stands for, which for a run are more than it lists
    bool backwards;
    const i64* tokens_of_steps = nullptr;  // if it has several steps
  };

  void sum_in_blocks_if_long(i64 array, Arena& arena) {
    i64 cost = 0, repeats = 1;
    for (const auto& tasks : plan_.tasks)
      for (const Task& task : tasks) {
        cost += task.cost;
        repeats = max(repeats, task.repeats);
      }
    const i64 size = shared_.call.arrays[array].bytes / sizeof(float);
    // To end a block then takes about a hundredth of the time.
    const i64 block_tokens = 1024 * kMoveCost * size / max(cost, 1);
    const i64 tokens = shared_.schedule.tokens;
    if (plan_.arrays[array].number.size == sizeof(float) && tokens * repeats >= kLongSumRows &&
        tokens >= 2 * block_tokens * tuning_.shards)
      long_sums_.push_back(
          {{reinterpret_cast<float*>(data(array)), arena.take<double>(size), size}, block_tokens});
  }

  // Lists the passes of the next chunk, going on to the next group if need be. False if there is none.
  bool next_chunk(Team& team) {
    if (keeps_chunk_ && !passes_.empty()) return false;
    passes_.clear();
    pass_ = 0;
    while (passes_.empty() && group_ < tuning_.groups && !shared_.control.stopped()) {
      if (!reader_ && !runs_) start_group(team);
      if (runs_ ? list_run() : list_steps()) break;
      if (stretch_.stop() < shared_.call.steps) break;  // such a shard has one group
      finish_group(team);
    }
    return !passes_.empty();
  }

  bool list_steps() {
    const i64 count = reader_->next_chunk(tokens_, live_, stretch_.stop());
    if (!count) return false;
    const Tokens chunk = tokens_.part({0, count});
    passes_.push_back({kBefore, chunk, count, false});
    if (tuning_.steps_at_once) {
      passes_.push_back({kStep, chunk, count, false, live_.data()});
    } else if (plan_.tasks[kStep].size || plan_.until.storage != kNone) {
      i64 first = 0;
      for (const i64 rows : live_) {
        backwards_ = !backwards_;
        passes_.push_back({kStep, chunk.part({first, rows}), rows, backwards_});
        first += rows;
      }
    }
    passes_.push_back({kAfter, chunk, count, false});
    return true;
  }

  bool list_run() {
    const auto period_of = [&](i64 storage) { return storage == kNone ? 0 : storages_[storage].period; };
    if (!(steps_taken_ = runs_->next_run(tokens_, period_of))) return false;
    const i64 rows = runs_->rows();
    passes_.push_back({kStep, tokens_.part({0, rows + 1}), steps_taken_ * rows, false});
    passes_.push_back({kAfter, tokens_.part({0, rows}), steps_taken_ * rows, false});
    return true;
  }

  // Such a plan has one token in each chunk, or runs that end by themselves.
  void stop_if_told() {
    char* rows[kIndexLanes];
    TaskArguments arguments = {rows, nullptr, nullptr, nullptr, nullptr};
    locate(plan_.until, 0, tokens_.part({0, 1}), arguments);
    if (shared_.control.stopped() || !*rows[0]) return;
    if (!is_inner_) shared_.call.outcome->steps = tokens_[kTime][0] + 1;
    tokens_[kTime + 1][0] = kNone;
    if (runs_) runs_->end();
    else reader_->end();
  }

  void start_group(Team& team) {
    if (group_ == index_) clear(team, kSharedSum);
    sequences_ = shared_.schedule.group(group_, tuning_.groups, tuning_.unit);
    if (plan_.runs) start_runs();
    else reader_.emplace(shared_.schedule, own_sequences(), tuning_.rows, tuning_.capacity);
  }

  void start_runs() { runs_.emplace(shared_.call, own_sequences(), stretch_); }
  Span<const Sequence> own_sequences() const { return {sequences_.data(), i64(sequences_.size())}; }

  // Sees to the tokens that were skipped, and to the sequences that have no others.
  void finish_group(Team& team) {
    i64 empty = 0;
    for (auto last = sequences_.rbegin(); last != sequences_.rend() && !last->length; ++last) {
      tokens_[kSequence][empty] = last->row;
      tokens_[kTime][empty++] = 0;
    }
    for (i64 i = 0; i < plan_.arrays.size; ++i)
      if (plan_.arrays[i].role == kTokenOutput && shared_.schedule.skips_rows_of(shared_.call.arrays[i]))
        for (const Sequence& sequence : sequences_)
          shared_.schedule.clear_skipped(sequence, shared_.call.arrays[i], plan_.arrays[i].row_bytes);
    if (empty) passes_.push_back({kNoSteps, tokens_.part({0, empty}), empty, false});
    reader_.reset();
    runs_.reset();
    group_ += tuning_.shards;
    if (group_ >= tuning_.groups && !has_summed_) clear(team, kCoveredSum);
  }

  void run_task(Team& team, const Task& task, const Pass& pass) {
    const i64 next = kTime + shared_.schedule.direction();
    if (task.for_next_step && pass.tokens[next][0] == kNone) return;  // the longest sequence ends here
    const i64 cost = cost_of(task, pass.count);
    const Cut cut = tuning_.cut(task, pass.phase);
    const auto run_part = [this, &task, &team, pass, cut](i64 part, i64 thread) {
      const Tokens tokens = pass.tokens;
      const TaskArguments& arguments = shared_.arguments[thread];
      std::optional<FloatMode> mode;
      if (task.flushes && thread != team.leader()) mode.emplace(FloatMode::kFlushDenormals);
      if (task.kind == kLoop)
        return run_loop(task, tokens.part(share(tokens.size, part, cut.rows)), team, thread);
      if (task.kind == kKernel)
        return run_kernel(task, tokens.part(share(tokens.size, part, cut.rows, tuning_.token_unit(task))),
                          pass.tokens_of_steps, cut.rows == 1 ? &team : nullptr, arguments);
      const i64 row_part = cut.rows > 1 ? part / cut.columns : 0, column_part = part - row_part * cut.columns;
      if (task.kind == kMultiply) {
        const Range rows = share(tokens.size, row_part, cut.rows);
        if (rows.size) multiply(task, tokens.part(rows), column_part, cut.columns, pass.backwards, arguments);
        return;
      }
      const Range columns = tuning_.columns(task.width, column_part, cut.columns);
      if (!columns.size) return;
      if (task.kind == kOuter) return outer(task, tokens, columns, row_part, cut.rows, arguments);
      if (task.kind == kAddLast) return add_last(task, tokens, columns, arguments);
      transfer(task, tokens, columns, arguments);
    };
    team.run(cut.parts(), cost >= kWorthSharing, cost + kTaskCost, run_part,
             pass.backwards && task.kind == kMultiply);
  }

  void multiply(const Task& task, Tokens tokens, i64 part, i64 parts, bool backwards,
                TaskArguments arguments) const {
    i64 count = 0;
    for (const Product& product : task.products) {
      const Range columns = tuning_.columns(product.width, part, parts);
      if (!columns.size) continue;
      arguments.sums[count++] = {
          locate_rows(product.location, columns.first, product.width, task, tokens, arguments),
          {arguments.factors, product.terms.size},
          bool(product.accumulate)};
      for (const Term& term : product.terms)
        *arguments.factors++ = {
            locate_rows(term.left, 0, plan_.blocks[term.block].rows, task, tokens, arguments),
            &shared_.weights.strip(term.block, part)};
    }
    if (count) engine_.multiply({arguments.sums, count}, tokens.size * task.repeats, backwards);
  }

  void run_kernel(const Task& task, Tokens tokens, const i64* tokens_of_steps, Team* idle,
                  TaskArguments arguments) {
    const Rows table = arguments.rows;
    for (const Location& location : task.locations) locate(location, 0, tokens, arguments);
    KernelWorkers workers(idle, shared_.control);
    Tools tools = {.engine = &engine_,
                   .scratch = arguments.scratch,
                   .status = kDone,
                   .index = 0,
                   .length = 0,
                   .steps = steps_taken_,
                   .threads = idle ? tuning_.team : 1,
                   .workers = &workers,
                   .tokens_of_steps = tokens_of_steps,
                   .call_python = shared_.call.call_python};
    task.kernel(table, tokens.size, task.sizes.items, tools);
    if (runs_) steps_taken_ = tools.steps;
    if (tools.status != kDone) shared_.fail(tools.status, tools.index, tools.length);
  }

  void run_loop(const Task& task, Tokens tokens, const Team& team, i64 thread) const {
    TaskArguments arguments = shared_.arguments[thread];
    const Rows table = arguments.rows;
    for (const Location& location : task.locations) locate(location, 0, tokens, arguments);
    shared_.loops->run(task, table, tokens.size, team, thread);
  }

  void outer(const Task& task, Tokens tokens, Range columns, i64 part, i64 parts,
             TaskArguments arguments) const {
    const Product& product = task.products[0];
    i64 count = 0;
    for (const Term& term : product.terms) {
      Block block = plan_.blocks[term.block];
      const Range rows = share(block.rows, part, parts, kCacheLine / engine_.item_size);
      if (!rows.size) continue;
      block.row += rows.first;
      block.rows = rows.size;
      arguments.matrices[count] =
          strip_of(block, data(block.array), shared_.call.arrays[block.array], columns, engine_.item_size);
      arguments.factors[count] = {
          locate_rows(term.left, rows.first, plan_.blocks[term.block].rows, task, tokens, arguments),
          &arguments.matrices[count]};
      ++count;
    }
    if (!count) return;
    engine_.outer({locate_rows(product.location, columns.first, product.width, task, tokens, arguments),
                   {arguments.factors, count},
                   product.accumulate || has_summed_},
                  tokens.size * task.repeats);
  }

  void transfer(const Task& task, Tokens tokens, Range columns, TaskArguments arguments) const {
    const i64 skip = columns.first * task.number.size;
    const Rows to = locate(task.locations[0], skip, tokens, arguments, true);
    const Rows from = locate(task.locations[1], skip, tokens, arguments);
    if (task.kind == kAdd) return add_rows(task.number, to, from, tokens.size, columns.size);
    for (i64 r = 0; r < tokens.size; ++r) memcpy(to[r], from[r], columns.size * task.number.size);
  }

  void add_last(const Task& task, Tokens tokens, Range columns, TaskArguments arguments) const {
    const Array& array = shared_.call.arrays[task.locations[0].storage];
    const i64 skip = columns.first * task.number.size;
    const Rows from = locate(task.locations[1], skip, tokens, arguments);
    for (i64 r = 0; r < tokens.size; ++r) {
      const i64 time = tokens[kTime][r] - (shared_.call.steps - array.length);
      const i64 offset = time * array.strides[0] + tokens[kSequence][r] * array.strides[1];
      arguments.rows[r] = time < 0 ? nullptr : array.data + offset + skip;
    }
    add_rows(task.number, arguments.rows, from, tokens.size, columns.size);
  }

  // Adds to `arguments` the address, for each token, of the row of `location`, `skip` bytes on.
  MKLRNN_NOINLINE Rows locate(const Location& location, i64 skip, Tokens tokens, TaskArguments& arguments,
                              bool writing = false) const {
    char** const rows = arguments.rows;
    arguments.rows += tokens.size;
    const Storage absent = {writing ? nullptr : shared_.zeros, {0, 0}, {}};
    const bool stored = location.storage != kNone;
    const Storage& storage = stored ? storages_[location.storage] : absent;
    const i64 base = i64(storage.data) + (stored ? location.offset + skip : 0);
    if (storage.period || location.step < -1 || location.step > 1)
      return locate_by_time(storage, base, location.step, tokens, absent.data, rows);
    const i64* const places = tokens[storage.indices[1 + location.step]];
    const Storage& edge = location.edge == kNone ? absent : storages_[location.edge];
    const i64 edge_base = i64(edge.data) + (location.edge == kNone ? 0 : location.edge_offset + skip);
    const i64 along = storage.strides[0], across = storage.strides[1], edge_across = edge.strides[1];
    const i64* const neighbours = location.step ? tokens[kTime + location.step] : nullptr;
    const auto find = [&](i64 r, auto lanes) {
      using Addresses =
          Vector<uint64, decltype(lanes)::count>;  // unsigned: the lanes past the last token hold anything
      const auto sequence = (Addresses)load(tokens[kSequence] + r, lanes);
      auto row = (Addresses)load(places + r, lanes) * along + base;
      if (across) row += sequence * across;  // which AVX2 has no single instruction for
      if (neighbours) row = load(neighbours + r, lanes) == kNone ? sequence * edge_across + edge_base : row;
      __builtin_memcpy(rows + r, &row, sizeof row);
    };
    if (tokens.size == 1) find(0, Whole<1>{});
    else
      for (i64 r = 0; r < tokens.size; r += kIndexLanes) find(r, Whole<kIndexLanes>{});
    for (i64 r = 0; (storage.starts || edge.starts) && r < tokens.size; ++r) {
      const bool is_at_edge = neighbours && neighbours[r] == kNone;
      (is_at_edge ? edge : storage).add_start(tokens[kSequence][r], rows[r]);
    }
    return rows;
  }

  // For a dense schedule, in which a token's neighbours are found by arithmetic.
  MKLRNN_NOINLINE Rows locate_by_time(const Storage& storage, i64 base, i64 step, Tokens tokens, char* absent,
                                      char** rows) const {
    for (i64 r = 0; r < tokens.size; ++r) {
      const i64 time = tokens[kTime][r] + step;
      const i64 along = storage.period ? time % storage.period : time;
      const i64 across = storage.period ? tokens[kPlace][r] : tokens[kSequence][r];
      const bool exists = time >= 0 && time < shared_.call.steps;
      rows[r] = exists ? (char*)(base + along * storage.strides[0] + across * storage.strides[1]) : absent;
      if (exists) storage.add_start(across, rows[r]);
    }
    return rows;
  }

  // The same as `locate` for a side of a product, in which a token has `task.repeats` rows of `width`.
  MKLRNN_NOINLINE Rows locate_rows(const Location& location, i64 column, i64 width, const Task& task,
                                   Tokens tokens, TaskArguments& arguments) const {
    char** const rows = arguments.rows;
    locate(location, column * engine_.item_size, tokens, arguments);
    for (i64 r = task.repeats > 1 ? tokens.size : 0; r--;)
      for (i64 k = task.repeats; k--;) rows[r * task.repeats + k] = rows[r] + k * width * engine_.item_size;
    arguments.rows = rows + tokens.size * task.repeats;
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

  const Shared& shared_;
  const Plan& plan_;
  const Engine& engine_;
  const Tuning& tuning_;
  const i64 index_;
  const Tokens tokens_;
  std::vector<Storage> storages_;
  std::vector<LongSum> long_sums_;

  // Where the shard stands.
  i64 group_ = index_;
  Range stretch_ = {0, shared_.call.steps};
  std::vector<Sequence> sequences_;
  std::optional<ChunkReader> reader_;
  std::optional<RunReader> runs_;
  i64 steps_taken_ = 0;  // in the run
  std::vector<i64> live_;
  std::vector<Pass> passes_;
  size_t pass_ = 0;
  i64 task_ = 0;
  bool backwards_ = false, has_summed_ = false, is_inner_ = false, keeps_chunk_ = false;
};

}  // namespace mklrnn
