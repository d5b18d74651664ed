#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "apps/output/level_result.h"
#include "apps/trainer/scores.h"

namespace coppice::app {

// Where a run has got to. `step` counts from the start of the level's schedule. The learning rate,
// the order of the samples and every random number follow from it and the options.
struct Position {
  int64_t level = 0;
  int64_t epoch = 0;
  int64_t step = 0;
};

// All that a run must remember, apart from its tensors.
struct RunState {
  bool level_is_done() const { return std::ssize(levels) > at.level; }

  Position at;                      // Of the next step.
  Scores unlogged;                  // Collected from the device, but in no line of the metrics yet.
  Scores epoch_scores;              // Of this epoch's logged steps.
  double images_per_second = 0;     // In this epoch.
  double data_seconds = 0;          // That its steps have waited for their batches, on average.
  std::vector<LevelResult> levels;  // The finished ones.
  int64_t steps = 0;                // Over all levels.
  double seconds = 0;               // Over all levels, not counting the time between processes.
  double level_began = 0;           // On the same clock.
  int64_t metrics_bytes = 0;        // The length of metrics.jsonl.
  int64_t events_bytes = 0;         // The length of TensorBoard's files.
};

// The SHA-256 of files, by the names that digests_of_inputs() gives them.
using Digests = std::map<std::string, std::string>;

// What a run is made from, to hold against the run that wants to continue it.
struct RunOrigin {
  std::string recipe;
  std::string data_checksum;
  int64_t rewind_step = -1;  // -1 if it keeps no rewind point.
  Digests inputs;
};

}  // namespace coppice::app
