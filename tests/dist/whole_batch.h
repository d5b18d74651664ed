#pragma once

#include "dist/ddp/data_parallel.h"

namespace coppice::test {

enum class Norms { kFrozen, kSynchronous };

struct WholeBatchJob {
  Norms norms;
  DType dtype = DType::kFloat64;
  double tolerance = 1e-12;
  bool capture = false;
  bool checkpoint = false;
  dist::DataParallelOptions options = {.bucket_bytes = 256};
};

// Trains a small residual network on this rank's shards of batches of 5 and 2 images, so that
// shards are unequal and some are empty. Expects the weights and buffers of one process that takes
// whole batches with no code of dist/.
void expect_whole_batch_result(dist::ProcessGroup& group, const WholeBatchJob& job);

}  // namespace coppice::test
