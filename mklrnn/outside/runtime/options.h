// What a routine knows of its node. outside/abi.py mirrors this file, and asserts that it does.
#pragma once

#include "base.h"

namespace mklrnn {

constexpr i64 kAbsent = -1;  // in place of a size, or of the number of an input
constexpr i64 kMaxArrays = 32, kMaxAxes = 8;

// A result that `is_private` may lie in memory in any way. Any other lies as Theano's own would.

enum Padding : i64 { kHalf = -1, kFull = -2 };

struct ConvolutionAxis {
  i64 stride, dilation;
  i64 before, after;  // rows of zeros, or a Padding
};

struct ConvolutionOptions {
  i64 image_axes, groups, is_private;
  ConvolutionAxis axes[3];
  // For ConvOp: whether it is a gradient for filters, and the four sizes of each input that it was told.
  i64 is_for_filters, stated_sizes[2][4];
};

enum PoolMode : i64 { kMax, kSum, kAverageIncPad, kAverageExcPad };

struct PoolOptions {
  i64 image_axes, mode, is_private;
  i64 ignores_border;  // whether a window must lie within the padded image
};

struct DrawOptions {
  i64 rank, in_place;
  i64 step_axes;  // the first so many sizes count draws
};

// Which axes of a batch of matrices an array has, as bits. One that it lacks has length 1.
enum MatrixAxes : i64 { kBatch = 1, kRows = 2, kColumns = 4 };

struct ProductOptions {
  i64 x, y, z, alpha, beta;      // the numbers of these inputs
  i64 x_axes, y_axes, out_axes;  // MatrixAxes
  i64 in_place;                  // whether z may be overwritten
  i64 keeps_order;               // whether the result is in Fortran order if z is
};

// A set of axes has a bit for each.
struct MapOptions {
  i64 kernel, cost;  // its address or 0, and its cost for an element
  i64 rank, reduced_axes, output_count, is_private;
  i64 broadcast_axes[kMaxArrays];  // of each input
  i64 overwritten[kMaxArrays];     // for each output, the input whose memory it may take
};

struct IndexOptions {
  i64 indexed_axes;  // of the table. Its others are taken whole
  i64 adds, in_place;
  i64 keeps_order;  // whether the result may lie as the table does, and not in C order
};

struct RowsOptions {
  i64 in_place;
  i64 sign;  // with which rows are added
};

struct SoftmaxOptions {
  i64 overwritten;  // the input whose memory the result may take
  i64 gives_logarithm;
};

}  // namespace mklrnn
