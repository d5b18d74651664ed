#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "apps/output/model_card.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/figures.h"
#include "apps/trainer/learner.h"
#include "apps/trainer/rank.h"
#include "apps/trainer/run_state.h"

namespace coppice::app {

// Tells the console and the run folder what a run has done. Only the leader's writes anything,
// but under FSDP, save_level() and pruned() are collectives.
class RunLog {
 public:
  using WeightUses = std::map<std::string, int64_t>;

  // `card` goes into the levels' files. `count_uses` is called once, when the leader first saves
  // one.
  RunLog(const Rank& rank, ModelCard card, std::function<WeightUses()> count_uses);

  // "level 2 epoch 1/3"
  std::string label(const Position& position) const;

  void step(const RunState& state, const TrainingFigures& figures);
  void epoch(const RunState& state, const EpochFigures& figures);
  // Saves the level's weights and masks. Returns `result` with its density and checksum.
  LevelResult save_level(LevelResult result, const Learner& learner);
  void adopt_levels(const RunFolder& parent, int64_t last_level) const;
  void list_levels(const std::vector<LevelResult>& levels) const;
  void pruned(const RunState& state, const nn::Module& model);
  void ledger(int64_t level, const Balance& baseline, const Balance& now) const;
  void summary(const RunState& state, const Learner& learner) const;

  // Makes the metrics durable, and returns their length for a checkpoint.
  int64_t sync_metrics() const;
  int64_t events_bytes();
  void stopped(const Position& position, int signal) const;
  void resuming(const std::string& checkpoint, const RunState& state) const;
  // Takes the folder's tables back to what they were in `state`.
  void resume(const RunState& state);

 private:
  void list_layers(int64_t level, const nn::Module& model);
  // The leader's, wherever the run folder now is.
  RunFolder folder() const { return RunFolder(rank_.run_folder()); }
  EventFiles& events();

  const Rank& rank_;
  ModelCard card_;
  std::function<WeightUses()> count_uses_;
  std::optional<WeightUses> uses_;
  EventFiles events_{""};
};

}  // namespace coppice::app
