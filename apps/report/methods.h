#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/report/run_record.h"
#include "apps/run/run_state.h"

namespace coppice::app {

// One figure of several seeds.
struct Spread {
  static Spread of(const std::vector<double>& values);

  double mean = 0;
  double least = 0;
  double most = 0;
  double deviation = 0;  // The sample's standard deviation, or 0 for one value.
  int64_t count = 0;
};

// Runs that differ in their seeds, and in nothing else.
struct Method {
  using Figure = std::function<double(const RunRecord&, int64_t level)>;

  // Of the run that has got furthest.
  int64_t level_count() const;
  // The levels before it are those of the run that these branch from.
  int64_t first_level() const { return runs.at(0).first_own_level(); }
  // Over the runs that have finished the level. A NaN stands for a figure that a run lacks.
  Spread spread(int64_t level, const Figure& figure) const;
  Spread spread(int64_t level, double LevelResult::* column) const;
  // What the runs are judged by, and its value on the test set.
  const Metric& headline() const { return runs.at(0).headline; }
  Spread score(int64_t level) const;
  // As a percentage of all prunable weights.
  double remaining(int64_t level) const;
  Spread cost(int64_t level) const;
  bool has_validation() const;
  // The sparsest pruned level whose mean score is at most `within` worse than the dense one's: in
  // points if it is a percentage, and else in percent of it. Validation scores count, if there are
  // any. It looks no further back than `first`, by default first_level().
  std::optional<int64_t> sparsest_match(double within, std::optional<int64_t> first = {}) const;

  std::string name;
  bool repeats_level_0 =
      false;       // It has copied the one that another of the report's methods shows.
  size_t pen = 0;  // See assign_pens().
  std::vector<RunRecord> runs;
  // Runs that are left out, each with the one in `runs` whose seed it repeats, by their paths.
  std::map<std::string, std::string> repeats;
};

// Each method has its runs' name, or one that says what it does; and then what sets it apart.
std::vector<Method> group_by_method(std::vector<RunRecord> runs);

}  // namespace coppice::app
