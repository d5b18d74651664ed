#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::app {

// The length of a level, and its update rule.
struct TrainingArea {
  int64_t epochs = 3;
  int64_t batch_size = 128;
  std::optional<int64_t> batch_size_per_rank;
  std::string optimizer = "sgd";
  std::optional<double> lr;
  double momentum = 0.9;
  bool nesterov = false;
  double weight_decay = 1e-4;
};

}  // namespace coppice::app
