#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/api/task.h"
#include "data/dataset.h"
#include "dist/collectives/process_group.h"

namespace coppice::app {

struct Prediction {
  int64_t image;
  int64_t output;
  double confidence;
};

// What a classifier makes of each test image, while it is evaluated.
class Predictions {
 public:
  // Changes the task's step, which must not outlive this, to one that keeps its logits.
  explicit Predictions(Task& task);
  Predictions(const Predictions&) = delete;
  Predictions& operator=(const Predictions&) = delete;

  // After the steps on its shards.
  void add(const data::Batch& batch);
  // A collective. An image that was skipped has no row.
  std::vector<Prediction> collect(dist::ProcessGroup& group) const;

 private:
  std::vector<Variable> logits_;
  std::vector<double> cells_;
};

std::string csv_path(const std::string& path);
// Throws InputError unless the file can be written, and is new or holds predictions.
void check_predictions_path(const std::string& file);

}  // namespace coppice::app
