// Stands in for the time loop: it notes how each call would be cut, and computes nothing.
#include "threads/tuning.h"

namespace mklrnn {

// The fields of test_many_cores.Cut.
struct Record {
  i64 shards, shard_threads, step_columns, step_rows, shared_bytes, all_bytes;
};

MKLRNN_EXPORT Record* last_record() {
  static Record record;
  return &record;
}

MKLRNN_EXPORT Status mklrnn_run(const Call* call) {
  const Tuning tuning(*call, Schedule(*call));
  Record& record = *last_record() = {tuning.shards, tuning.shard_threads, 0, 0, 0, 0};
  for (const Task& task : call->plan->tasks[kStep])
    if (task.kind == kMultiply) {
      const Cut cut = tuning.cut(task, kStep);
      record.step_columns = cut.columns;
      record.step_rows = cut.rows;
    }
  for (i64 i = 0; i < call->plan->arrays.size; ++i) {
    record.all_bytes += call->arrays[i].bytes;
    if (call->plan->arrays[i].is_shared()) record.shared_bytes += call->arrays[i].bytes;
  }
  return kDone;
}

}  // namespace mklrnn
