#pragma once

#include "dist/fsdp/fsdp.h"

// Training under FSDP beside one process, on any device.
namespace coppice::test {

struct FsdpCase {
  dist::FsdpOptions options;
  bool checkpoints = false;
  bool captures = false;
  DType autocast = DType::kFloat32;
};

// Trains a small ViT with dropout, clipping, a moving average and a pruning on this rank's part of
// each batch. Returns the whole of its weights, masks, optimiser state and average.
NamedTensors train_sharded(dist::ProcessGroup& group, const FsdpCase& settings);

// The same in one process, on the whole batch.
NamedTensors train_alone(Runtime& runtime);

void expect_close(const NamedTensors& actual, const NamedTensors& expected, double tolerance);

}  // namespace coppice::test
