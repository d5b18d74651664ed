#pragma once

#include <vector>

#include "dist/process_group.h"
#include "nn/parameter.h"

namespace coppice::dist {

// The gradients of several parameters in one flat tensor, so that one all-reduce sums them all.
// Backward writes straight into it: each parameter's gradient is an aligned view.
//
//   | gradient 0 | padding | gradient 1 | padding | ... | one vote for each parameter |
//
// A rank votes 1 for each gradient that it has. The votes are summed along with the gradients, and
// tell a rank that lacks one whether anybody had it. A rank that lacks none need not look.
class GradientBucket {
 public:
  // The parameters are initialised, and have one dtype. There is at least one.
  explicit GradientBucket(std::vector<nn::Parameter> parameters);

  const std::vector<nn::Parameter>& parameters() const { return parameters_; }

  // Puts zeros in place of the gradients that this rank lacks, and starts the sum.
  void start_sum(ProcessGroup& group);
  // Makes the compute stream wait for the sum. Then each parameter has a gradient if any rank had.
  void finish_sum();

 private:
  std::vector<nn::Parameter> parameters_;
  Tensor flat_;
  std::vector<Tensor> gradients_;  // Views of `flat_`, as is `votes_`.
  Tensor votes_;
  Work sum_;
};

// Groups the parameters, last first, since that is roughly the order in which backward reaches
// them. A bucket is closed once it holds `bucket_bytes` or more.
std::vector<GradientBucket> make_buckets(const std::vector<nn::Parameter>& parameters,
                                         int64_t bucket_bytes);

}  // namespace coppice::dist
