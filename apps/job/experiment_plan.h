#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/cli/options.h"

namespace coppice::app {

struct PlannedRun {
  std::string folder;
  int64_t seed;
  std::string method;
  std::string branch;              // The level that it goes on from, if any.
  std::vector<std::string> flags;  // Beside that and the experiment's recipe.
};

// In the order in which they run, within --out.
std::vector<PlannedRun> plan_runs(const Options& options);
// They lie beside their ticket.
std::vector<PlannedRun> plan_controls(const Options& options, const std::string& ticket,
                                      int64_t seed);

// ": gradual, seed 2", or "" if it has no method.
std::string title_of(const PlannedRun& run);

// A resume's --seeds and --methods add to the experiment's, so that no unfinished run is forgotten.
void keep_runs_of(const Options& earlier, Options& options);

}  // namespace coppice::app
