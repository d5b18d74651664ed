#pragma once

#include <cstdint>
#include <string>

namespace coppice::app {

// Where a run's options come from, and where its results go.
struct RunArea {
  std::string recipe;
  std::string out;
  bool resume = false;
  std::string named_checkpoint;  // The file's name, if --resume gave one.
  // The run that this one resumes, branches from or repeats. It has settled how images are prepared
  // and labelled, whatever its --weights say.
  std::string earlier_run;
  double checkpoint_every = 300;
  int64_t log_every = 20;
};

}  // namespace coppice::app
