#pragma once

#include "tensor/backend/view.h"

namespace coppice::kernel {

class ReductionKernels;

// Sums `input` [outer, n, inner] over n into `output` [outer, inner], then multiplies by `scale`.
// `input` is floating, or int64 with a scale of 1; `output` has its dtype or its accumulator's.
// With n = 0 the sum is 0.
struct Sum {
  using Family = ReductionKernels;
  double scale = 1;
  View input;
  View output;
};

// Two sums over n of floating [outer, n, inner], with d = input - center: `sums` of `factor`, and
// `products` of factor * d. A `factor` that is left out is d. `center` and the results are
// [outer, inner] of the accumulator's dtype.
struct CenteredSums {
  using Family = ReductionKernels;
  View input;
  View center;
  View factor;
  View sums;
  View products;
};

// The running sums along n of [outer, n, inner], from the end if `reversed`. Both views have one
// dtype, floating or int64. Floating sums are kept in fp64.
struct CumulativeSum {
  using Family = ReductionKernels;
  bool reversed;
  View input;
  View output;
};

// The places of the first k <= n elements of each row of `input` [rows, n], in the order of
// sorts_before(). Equals keep their order. `input` is floating or int64; `index` is int64 [rows,
// k].
struct Sort {
  using Family = ReductionKernels;
  bool descending;
  View input;
  View index;
};

// Where along n > 0 the largest or smallest of `input` [outer, n, inner] lies: the first of equals,
// or the first NaN. `input` is floating or int64; `index` is int64 [outer, inner].
struct FindExtreme {
  using Family = ReductionKernels;
  bool largest;
  View input;
  View index;
};

// Over each row of floating [rows, n] views of one dtype, except that the result may be bf16 where
// the rest are fp32.
struct Softmax {
  using Family = ReductionKernels;
  bool logarithm;
  View input;
  View output;
  int64_t padding = 0;  // The last so many of a row take no part, and give 0. Less than n.
};

struct SoftmaxBackward {
  using Family = ReductionKernels;
  bool logarithm;
  View grad_output;
  View output;
  View grad_input;
};

// How many classes come before each row's label: those with a higher score, or an equal score and
// a lower index. A NaN elsewhere in the row comes first; a NaN at the label, or a label out of
// range, gives `classes`. `scores` is floating [rows, classes]; `labels` and `rank` are int64
// [rows].
struct LabelRank {
  using Family = ReductionKernels;
  View scores;
  View labels;
  View rank;
};

class ReductionKernels {
 public:
  virtual ~ReductionKernels() = default;
  virtual void run(const Sum& call) = 0;
  virtual void run(const CenteredSums& call) = 0;
  virtual void run(const CumulativeSum& call) = 0;
  virtual void run(const Sort& call) = 0;
  virtual void run(const FindExtreme& call) = 0;
  virtual void run(const Softmax& call) = 0;
  virtual void run(const SoftmaxBackward& call) = 0;
  virtual void run(const LabelRank& call) = 0;
};

}  // namespace coppice::kernel
