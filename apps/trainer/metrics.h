#pragma once

#include "apps/trainer/scores.h"
#include "autograd/variable.h"
#include "dist/process_group.h"

namespace coppice::app {

// Adds up scores on the device, so that no step waits to read them.
class Metrics {
 public:
  explicit Metrics(Runtime& runtime);

  // `losses` has one for each sample. Of mixed labels [rows, classes], the largest share counts.
  void add(const Variable& logits, const Variable& labels, const Variable& losses);
  // A collective: what all ranks have added since the last call.
  Scores collect(dist::ProcessGroup& group);

 private:
  Tensor sums_;  // In the order of Scores.
};

}  // namespace coppice::app
