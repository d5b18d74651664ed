#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace coppice::app {

// A row of levels.csv.
struct LevelResult {
  int64_t level = 0;
  double sparsity = 0;
  int64_t remaining_weights = 0;
  double train_loss = 0;
  double eval_loss = 0;
  std::vector<double> metrics;  // On the test set.
  double seconds = 0;
  std::string weights_sha256;
  double validation_top1 = -1;    // Negative if the run has no validation split.
  std::string ema_sha256;         // Empty if it has no moving average.
  double remaining_flops = -1;    // Negative if they are unknown.
  int64_t parameters = 0;         // Those that are not pruned. 0 in the first release's rows.
  double samples_per_second = 0;  // In its last epoch. The file leaves this to metrics.jsonl.
  double score_after_cut = NAN;   // The first metric, or else the loss. NaN if nothing was cut.
};

// A row of a level's layers.csv.
struct LayerResult {
  std::string name;
  int64_t weights = 0;  // In the dense model.
  int64_t remaining_weights = 0;
  int64_t uses = 0;  // The multiplications by each weight, for one sample.
};

// Sums over some samples.
struct Scores {
  // In two parts, each a multiple of a power of two, so that adding is exact. The total then does
  // not depend on the ranks' order, or on when a checkpoint collected the scores.
  struct Sum {
    double coarse = 0;
    double fine = 0;
  };

  Scores& operator+=(const Scores& more) {
    samples += more.samples;
    sums.resize(std::max(sums.size(), more.sums.size()));
    for (size_t i = 0; i < more.sums.size(); ++i) {
      sums[i].coarse += more.sums[i].coarse;
      sums[i].fine += more.sums[i].fine;
    }
    return *this;
  }
  double mean(size_t i) const { return (sums.at(i).coarse + sums.at(i).fine) / samples; }
  double loss() const { return mean(0); }
  double metric(size_t i) const { return mean(i + 1); }
  double headline() const { return mean(sums.size() > 1 ? 1 : 0); }
  bool has_finite_loss() const { return std::isfinite(sums.at(0).coarse); }

  double samples = 0;
  std::vector<Sum> sums;  // Of the loss, and then of each metric.
};

// Where a run has got to. `step` counts from the start of the level's schedule. The learning rate,
// the order of the samples and every random number follow from it and the options.
struct Position {
  int64_t level = 0;
  int64_t epoch = 0;
  int64_t step = 0;
};

// What --regrow has done since that was last logged.
struct Regrowth {
  int64_t moved = 0;
  double seconds = 0;
};

// All that a run must remember, apart from its tensors.
struct RunState {
  bool level_is_done() const { return std::ssize(levels) > at.level; }

  Position at;                      // Of the next step.
  Scores unlogged;                  // Collected from the device, but in no line of the metrics yet.
  Scores epoch_scores;              // Of this epoch's logged steps.
  double samples_per_second = 0;    // In this epoch.
  double data_seconds = 0;          // That its steps have waited for their batches, on average.
  std::vector<LevelResult> levels;  // The finished ones.
  int64_t steps = 0;                // Over all levels.
  double seconds = 0;               // Over all levels, not counting the time between processes.
  double level_began = 0;           // On the same clock.
  double score_after_cut = NAN;     // For the row of the level that is under way.
  int64_t metrics_bytes = 0;        // The length of metrics.jsonl.
  int64_t events_bytes = 0;         // The length of TensorBoard's files.
  std::string kept_channels = "{}";  // Those of the checkpoint's tensors, as a model card has them.
  Regrowth regrowth;
};

// The SHA-256 of files, by the names that digests_of_inputs() gives them.
using Digests = std::map<std::string, std::string>;

inline constexpr const char* kClassifierMetrics = "top1,top5";
inline constexpr size_t kMaxMetrics = 32;

// What a run is made from, to hold against the run that wants to continue it.
struct RunOrigin {
  std::string recipe;
  std::string data_checksum;
  int64_t rewind_step = -1;  // -1 if it keeps no rewind point.
  Digests inputs;
  std::string metrics = kClassifierMetrics;  // Their names, between commas.
};

}  // namespace coppice::app
