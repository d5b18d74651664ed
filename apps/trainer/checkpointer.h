#pragma once

#include <functional>
#include <string>

#include "apps/trainer/checkpoint_folder.h"
#include "apps/trainer/checkpoint_format.h"
#include "apps/trainer/rank.h"
#include "apps/trainer/stopwatch.h"

namespace coppice::app {

// Saves and loads a job's checkpoints. Only the leader touches the disk.
//
// A checkpoint holds whole tensors, so a job of another size can load it. They pass through memory
// one at a time, and all ranks must ask for the same ones in the same order.
class Checkpointer {
 public:
  Checkpointer(const Rank& rank, RunOrigin origin);

  // Whether --checkpoint-every has passed. The leader's clock alone says so.
  bool is_due() const;

  // Collectives. load() calls `use` with the newest good checkpoint, if there is one.
  void load(const std::function<void(const Checkpoint&)>& use) { load_from(folder_, use); }
  // The same, from the folder of another run.
  void load_from(CheckpointFolder& folder, const std::function<void(const Checkpoint&)>& use);
  // Returns once the checkpoint is durable.
  void save(const RunState& state, const LazyTensors& tensors);

 private:
  const Rank& rank_;
  RunOrigin origin_;
  CheckpointFolder folder_;
  Stopwatch since_saved_;
};

}  // namespace coppice::app
