#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/api/task.h"
#include "apps/monitor/tensorboard.h"
#include "apps/run/json.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"

// What a run reports of itself, in the three forms that it takes: for the console, for
// metrics.jsonl and for TensorBoard.
namespace coppice::app {

int64_t peak_resident_bytes();
// That, or what the process holds of its GPU's memory.
int64_t peak_memory(const Rank& rank);

// "  top-1 81.50%  top-5 99.60%"
std::string metrics_text(const std::vector<Metric>& metrics, const Scores& scores);

struct TrainingFigures {
  // The meter itself shows the speed and the time left.
  std::string text(const std::vector<Metric>& metrics) const;
  void add_to(JsonObject& line, const std::vector<Metric>& metrics) const;
  Scalars scalars(const std::vector<Metric>& metrics) const;

  Scores scores;
  double learning_rate;
  double samples_per_second;
  double data_seconds;  // That a step waits for its batch.
  int64_t peak_bytes;
};

struct EpochFigures {
  std::string text(const std::vector<Metric>& metrics, std::string_view unit) const;
  void add_to(JsonObject& line, const std::vector<Metric>& metrics) const;
  Scalars scalars(const std::vector<Metric>& metrics) const;

  TrainingFigures train;
  Scores test;
  std::optional<Scores> average;  // The moving average's, on the test set.
  std::optional<Scores> validation;
  double seconds_left;  // Of the whole run.
};

}  // namespace coppice::app
