#pragma once

#include <cstdint>
#include <string>

namespace coppice::app {

// Where a run's options come from, and where its results go.
struct RunArea {
  std::string recipe;
  std::string out;
  bool resume = false;
  double checkpoint_every = 300;
  int64_t log_every = 20;
};

}  // namespace coppice::app
