#pragma once

#include <cstdint>
#include <string>

namespace coppice::app {

// A row of levels.csv.
struct LevelResult {
  int64_t level = 0;
  double sparsity = 0;
  int64_t remaining_weights = 0;
  double train_loss = 0;
  double eval_loss = 0;
  double top1 = 0;
  double top5 = 0;
  double seconds = 0;
  std::string weights_sha256;
  double validation_top1 = -1;  // Negative if the run has no validation split.
  std::string ema_sha256;       // Empty if it has no moving average.
};

// A row of a level's layers.csv.
struct LayerResult {
  std::string name;
  int64_t weights = 0;
  int64_t remaining_weights = 0;
  int64_t uses = 0;  // The multiplications by each weight, for one image.
};

}  // namespace coppice::app
