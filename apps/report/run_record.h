#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "apps/api/task.h"
#include "apps/run/run_state.h"

namespace coppice::app {

struct EpochRecord {
  int64_t level;
  int64_t epoch;
  double train_loss;
  double score;
  double samples_per_second;
};

// What a run folder says. The run may be unfinished, or still at work.
struct RunRecord {
  // From the manifest, as "options.lr" or "machine.processor". "" if it is not there.
  std::string fact(const std::string& name) const;
  // The same of an option, as a number. 0 if it is not there.
  double number(const char* option) const;
  double train_samples() const;
  // How many of its levels a branch took from its parent.
  int64_t copied_levels() const;
  // Those before it were pruned by a branch's parent. A dense level belongs to every method.
  int64_t first_own_level() const;

  std::string path;
  std::string name;  // What --name or --rename calls it, or "".
  std::map<std::string, std::string> facts;
  std::map<std::string, std::string> ticket_facts;  // Of the run that --like or --masks-of names.
  std::map<std::string, std::string> parent_facts;  // Of the run that --branch names.
  std::string recipe;
  Metric headline;  // What the levels' only metric and the epochs' scores are.
  std::vector<LevelResult> levels;
  std::vector<std::vector<LayerResult>> layers;  // By level. Empty where there is no layers.csv.
  std::vector<EpochRecord> epochs;
  // By level, with NaN for what is not known.
  std::vector<double> scores_after_cut;
  std::vector<double> costs;  // See training_costs().
  // The unit of a report's costs: the most training samples that any of its runs or parents has.
  double epoch_samples = 1;
};

// Whether another value of this fact may give other weights.
bool changes_bits(const std::string& fact);

// The folder itself if it holds a run, or else the runs up to two folders down, by name.
std::vector<std::string> runs_in(const std::string& folder);

// These throw InputError for a damaged run, and for a folder with none.
RunRecord read_run(const std::string& folder);
std::vector<RunRecord> read_runs(const std::vector<std::string>& folders);

}  // namespace coppice::app
