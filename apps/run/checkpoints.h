#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/cli/console.h"
#include "apps/run/checkpoint_format.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "base/file.h"

namespace coppice::app {

// The checkpoint/ of a run folder: numbered files, of which the last two good ones are kept.
class CheckpointFolder {
 public:
  struct Found {
    std::string path;
    ByteSource bytes;
    RunOrigin origin;
    RunState state;
    std::vector<std::string> passed_over;  // What is wrong with each newer file.
  };

  explicit CheckpointFolder(const std::string& run_folder) { follow(run_folder); }
  // The run folder has this name now.
  void follow(const std::string& run_folder) { path_ = run_folder + "/checkpoint"; }

  // Nothing if there is no checkpoint. Throws InputError if there are only damaged ones.
  std::optional<Found> newest_good();
  // Deletes older files only once the new one is durable.
  void add(const std::function<void(ByteSink&)>& write);

 private:
  // Newest first.
  std::vector<int64_t> numbers() const;
  std::string file(int64_t number) const;

  std::string path_;
  std::optional<int64_t> last_good_;
};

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
  // The leader's part of that, which is all of it if no tensor is spread over the ranks.
  void write(const RunState& state, const LazyTensors& tensors);

 private:
  const Rank& rank_;
  RunOrigin origin_;
  CheckpointFolder folder_;
  Stopwatch since_saved_;
};

}  // namespace coppice::app
