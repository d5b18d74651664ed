#pragma once

#include <map>
#include <optional>
#include <string>

#include "apps/monitor/figures.h"
#include "apps/run/rank.h"
#include "apps/run/run_folder.h"
#include "apps/run/run_state.h"
#include "apps/train/learner.h"
#include "apps/train/workload.h"

namespace coppice::app {

// Fills the run's levels/NN folders. Only the leader's rows have sizes and checksums.
class LevelWriter {
 public:
  LevelWriter(const Rank& rank, const Workload& task) : rank_(rank), task_(task) {}

  // Saves the weights, masks and layers of a level whose last epoch had these figures, and returns
  // its row. Under FSDP it is a collective.
  LevelResult save(int64_t level, const EpochFigures& figures, double seconds,
                   const Learner& learner);
  // The sizes in its row, if it had no masks.
  LevelResult size_of_channels(const nn::Module& model);
  // Adds what the first release's rows lack.
  void complete(std::vector<LevelResult>& levels) const;
  // For a branch.
  void copy_levels(const RunFolder& parent, int64_t last_level) const;

 private:
  std::vector<LayerResult> layers_of(const nn::Module& model, const std::vector<int64_t>& live);
  static LevelResult size_from(const std::vector<LayerResult>& layers, const nn::Module& model);

  const Rank& rank_;
  const Workload& task_;
  std::optional<std::map<std::string, int64_t>> uses_;  // Counted when it is first needed.
};

}  // namespace coppice::app
