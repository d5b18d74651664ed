#pragma once

#include <optional>
#include <string>

#include "apps/output/json_object.h"
#include "apps/output/tensorboard.h"
#include "apps/trainer/metrics.h"
#include "apps/trainer/rank.h"

// What a run reports of itself, in the three forms that it takes: for the console, for
// metrics.jsonl and for TensorBoard.
namespace coppice::app {

std::string percent(double fraction);

// The process's peak resident memory, or what it holds of its GPU's.
int64_t peak_memory(const Rank& rank);

struct TrainingFigures {
  // The meter itself shows the speed and the time left.
  std::string text() const;
  void add_to(JsonObject& line) const;
  Scalars scalars() const;

  Scores scores;
  double learning_rate;
  double images_per_second;
  double data_seconds;  // That a step waits for its batch.
  int64_t peak_bytes;
};

struct EpochFigures {
  std::string text() const;
  void add_to(JsonObject& line) const;
  Scalars scalars() const;

  TrainingFigures train;
  Scores test;
  std::optional<Scores> average;  // The moving average's, on the test images.
  std::optional<Scores> validation;
  double seconds_left;  // Of the whole run.
};

}  // namespace coppice::app
