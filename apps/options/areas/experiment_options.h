#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace coppice::app {

// Runs that belong together, and what is made of them afterwards.
struct ExperimentArea {
  bool is_experiment() const { return !seeds.empty() || !controls.empty(); }

  std::vector<double> seeds;
  std::string controls;
  std::string branch;
  int64_t branch_level = 0;  // The NN of that folder.
  std::optional<double> validation;

  double within = 0.5;
  std::string report_file;
  std::string form = "plain";
};

}  // namespace coppice::app
