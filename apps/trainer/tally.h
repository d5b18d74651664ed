#pragma once

#include "autograd/variable.h"
#include "dist/process_group.h"

namespace coppice::app {

// Sums over some samples.
struct Scores {
  Scores& operator+=(const Scores& more);
  double loss() const { return loss_sum / samples; }
  double top1() const { return top1_hits / samples; }
  double top5() const { return top5_hits / samples; }

  double samples = 0;
  double loss_sum = 0;
  double top1_hits = 0;
  double top5_hits = 0;
};

// Adds up scores on the device, so that no step waits to read them.
class Tally {
 public:
  explicit Tally(Runtime& runtime);

  // `losses` has one for each sample. Of mixed labels [rows, classes], the largest share counts.
  void add(const Variable& logits, const Variable& labels, const Variable& losses);
  // A collective: what all ranks have added since the last call.
  Scores collect(dist::ProcessGroup& group);

 private:
  Tensor sums_;  // In the order of Scores.
};

}  // namespace coppice::app
