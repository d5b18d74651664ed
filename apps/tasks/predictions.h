#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/run/rank.h"
#include "apps/train/workload.h"

namespace coppice::app {

struct Prediction {
  int64_t image;
  int64_t output;
  double confidence;
};

struct TestResults {
  Scores scores;
  std::vector<Prediction> predictions;  // An image that was skipped has none.
};

// A collective: one pass over the task's test set, with a progress bar. Only a classifier
// `predicts`.
TestResults test_model(const Rank& rank, const Workload& task, nn::Module& model, bool predicts);

std::string csv_path(const std::string& path);
// Throws InputError unless the file can be written, and is new or holds predictions.
void check_predictions_path(const std::string& file);

}  // namespace coppice::app
