#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace coppice::app {

// Which weights go, when, and what happens between levels.
struct PruningArea {
  // For `levels`, until it is known how long the list is that decides it.
  static constexpr int64_t kLevelsOfList = -1;

  // The run whose counts or masks each level takes, or "".
  const std::string& followed_run() const { return like.empty() ? masks_of : like; }
  bool has_list() const {
    return !sparsities.empty() || !thresholds.empty() || !followed_run().empty();
  }
  bool keeps_rewind_point() const { return levels > 0 && between == "rewind"; }

  int64_t levels = 5;
  double rate = 0.2;
  double sparsity = 0;
  std::vector<double> sparsities;
  std::vector<double> thresholds;
  std::optional<int64_t> rate_levels;
  std::string like;
  std::string masks_of;

  std::string criterion = "magnitude";
  std::string scope = "global";
  bool spare_layers = true;
  std::string exclude;
  std::string pattern;
  std::optional<int64_t> rounds;

  std::string when = "end";
  double gradual_from = 0.1;
  double gradual_until = 0.7;
  int64_t gradual_prunings = 20;

  std::string between = "rewind";
  std::optional<int64_t> rewind_step;
  std::optional<double> finetune_lr;
  int64_t cycles = 1;
};

}  // namespace coppice::app
