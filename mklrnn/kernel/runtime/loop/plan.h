// What the time loop is asked to do. kernel/lower/abi.py mirrors a Plan, and asserts that it does.
#pragma once

#include "base.h"

namespace mklrnn {

constexpr i64 kNone = -1;

struct Number {
  i64 size, is_float;
};

// Where the rows of a value live. Storages are numbered: the call's arrays first, then the buffers.
// Offsets are in bytes.
struct Location {
  i64 storage, offset;    // kNone: zeros when read, nowhere when written
  i64 step;               // 0 for a token's own row; -k or k for the token so far before or after it in time
  i64 edge, edge_offset;  // the array that stands in where there is no such token
};

// A block of a weight matrix or of its gradient; the bounds apply after transposition.
struct Block {
  i64 array, row, column, rows, columns, transposed;
};

struct Term {
  Location left;
  i64 block;
};

struct Product {
  Location location;
  i64 width;
  Span<const Term> terms;
  i64 accumulate;
};

enum TaskKind : i64 {
  kMultiply,  // for each product, location (+)= the sum of left * block
  kKernel,    // kernel(locations, sizes)
  kCopy,      // locations[0] = locations[1]
  kAdd,       // locations[0] += locations[1]
  kAddLast,   // the same, where locations[0] is an array that has rows for the last steps only
  kOuter,     // for each term of the one product, block += left' * location, summed over the rows; without
  // `accumulate`, = in the first chunk
  // `width` steps of the plan `inner`, with a sequence for each token. That plan's arrays are the inputs of
  // this one, for their matrices, and then `locations`, whose `sizes` are the bytes from one step to the next
  kLoop,
};

struct Plan;

struct Task {
  i64 kind, width;
  i64 cost;     // of one token, in multiply-adds or as many as would take the same time
  i64 repeats;  // the rows that one token has in a product, one after another
  Span<const Product> products;
  Span<const Location> locations;
  Kernel kernel;
  Span<const i64> sizes;
  i64 scratch;        // the bytes that the kernel needs
  i64 serial;         // whether its tokens add to the same memory, so that threads cannot share them
  i64 across_tokens;  // whether a few tokens take its kernel as long as a whole vector of them
  i64 for_next_step;  // whether nothing but the next step reads what it computes
  i64 flushes;        // whether it takes denormals for 0
  Number number;      // of a copy or an addition
  const Plan* inner;
};

// Steps are taken in chunks. Work that does not depend on the state is done before a chunk's steps, and
// work on which the state does not depend after them, for all the chunk's tokens at once.
enum Phase { kBefore, kStep, kAfter, kNoSteps, kPhases };

// Bits that say how long a buffer's rows must last. With none, a step overwrites the previous one. In place,
// it does so too, but reads it first.
enum Lifetime : i64 { kUntilNextStep = 1, kWholeChunk = 2, kInPlace = 4 };
constexpr i64 kLifetimes = 4;  // that the first two make

struct Buffer {
  i64 bytes, lifetime;
  i64 lag;  // if it is not 0, rows last so many steps more, in a ring
};

enum Role : i64 {
  kInput,
  kTokenOutput,  // the tasks write each visited token once
  kRowSum,       // starts at zero; no two sequences add to the same element
  kSharedSum,    // starts at zero; any sequence may add to any element
  kCoveredSum,   // the same, but the first outer products write each element once, so it need not be cleared
};

struct ArrayUse {
  i64 role, row_bytes;
  i64 keyed;  // whether it is a table, whose rows go by the tokens' keys and not by their time
  Number number;

  bool is_shared() const { return role == kSharedSum || role == kCoveredSum; }
};

enum ScheduleKind : i64 { kDense, kLengths, kMask, kStarts };

// In runs, the step is one kernel, which takes many steps at a time; see runs.h.
enum Runs : i64 { kNoRuns, kOfASequence, kOfAGroup };

struct Plan {
  i64 schedule, schedule_array, keys_array, reverse;
  i64 runs;
  i64 widest;      // the bytes of the longest row in memory
  Location until;  // a truth value that ends the one sequence
  Span<const ArrayUse> arrays;
  Span<const Buffer> buffers;
  Span<const Block> blocks;
  Span<const Task> tasks[kPhases];
};

// The elements of a row are adjacent. A matrix is in row-major or column-major order, perhaps with gaps.
struct Array {
  char* data;
  i64 strides[2];  // in bytes: of (time, token or key; batch), 0 for a missing axis; or of a matrix's axes
  i64 length;      // of the first of those axes
  i64 bytes;       // of a whole output, which has no gaps
  i64 capacity;    // the usable bytes of the block that an output starts, or 0
};

// An input that is in no memory: the loop draws its numbers as the steps need them. See sources.h.
struct Source {
  i64 array;
  i64 dtype, item_size;     // the first is NumPy's number
  i64 before, rows, after;  // the shape of a step's numbers, whose middle axis is the batch
  Span<char> state;         // of the generator. The call moves it on
  i64 function;             // a CallPython's, from a number of steps to their numbers; or 0 for MRG's
  i64 draws;                // of MRG's, in a step
};

// What a call tells its caller, beside its status.
struct Outcome {
  i64 steps;          // those taken, if `until` ended them
  i64 index, length;  // for kBadIndex
};

class SharedPool;
struct Sharing;

struct Call {
  const Plan* plan;
  const Engine* engine;
  const Array* arrays;
  i64 steps;  // for kStarts, the number of tokens
  i64 batch;
  i64 threads;
  SharedPool* pool;
  Sharing* sharing;
  Span<const Memory> idle;           // memory that the call may use as it likes
  bool (*cancelled)(void* context);  // polled now and then, on the calling thread only
  void* context;
  Outcome* outcome;
  CallPython call_python;
  Span<const Source> sources;
};

}  // namespace mklrnn
