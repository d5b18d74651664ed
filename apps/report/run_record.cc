#include "apps/report/run_record.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "apps/cli/option_table.h"
#include "apps/cli/options.h"
#include "apps/cli/recipe.h"
#include "apps/report/cost.h"
#include "apps/run/json.h"
#include "apps/run/run_folder.h"
#include "apps/run/tables.h"
#include "base/error.h"
#include "base/text.h"
#include "base/text_file.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

constexpr int kMostParents = 32;

void find_runs(const fs::path& folder, int depth, std::vector<std::string>& found) {
  if (RunFolder(folder).holds_run()) return found.push_back(folder);
  std::error_code error;
  if (depth == 0) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.is_directory(error)) find_runs(entry, depth - 1, found);
  }
}

// A live run's last line may be half written, so lines that cannot be read are passed over.
std::vector<EpochRecord> read_epochs(const std::string& file, const Metric& headline) {
  std::vector<EpochRecord> epochs;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("\"train_loss\"") == line.npos) continue;
    std::map<std::string, std::string> texts = json_texts(line);
    if (texts["kind"] != "epoch") continue;
    // JSON has null for what is not finite.
    const auto figure = [&](const std::string& key) {
      return texts[key].empty() ? NAN : std::atof(texts[key].c_str());
    };
    epochs.push_back({std::atoi(texts["level"].c_str()), std::atoi(texts["epoch"].c_str()),
                      figure("train_loss"), figure(headline.name), figure("images_per_second")});
  }
  return epochs;
}

// A run that the one in `path` names, or "" if it is gone. The two may have moved together.
std::string find_other(const fs::path& other, const fs::path& path) {
  if (other.empty()) return "";
  for (const fs::path& place : {other, path / ".." / other.filename()}) {
    std::error_code error;
    if (!manifest_texts(place).empty() && !fs::equivalent(place, path, error)) return place;
  }
  return "";
}

std::string find_parent(const RunRecord& run) {
  const fs::path level = run.fact("options.branch");
  return level.empty() ? ""
                       : find_other((level / "../..").lexically_normal().parent_path(), run.path);
}

std::vector<double> read_scores_after_cut(const std::string& file, const RunRecord& run) {
  const std::string column = run.headline.name + "_after_cut";
  std::vector<double> scores(run.levels.size(), NAN);
  for (const TableRow& row : read_table(file, "level")) {
    const int64_t level = row.count("level");  // A live run may have finished another since.
    if (level < std::ssize(scores) && row.has(column) && !row.text(column).empty()) {
      scores[level] = row.loss(column);
    }
  }
  return scores;
}

RunRecord read_without_costs(const std::string& path) {
  const RunFolder folder(path);
  RunRecord run{.path = path, .facts = manifest_texts(path)};
  if (run.facts.empty()) {
    refuse_fmt("{}/manifest.json: is damaged. Restore it, or resume the run to write it anew.",
               path);
  }
  require_known_format(path);
  const PruningOptions pruning{.like = run.fact("options.like"),
                               .masks_of = run.fact("options.masks-of")};
  const auto facts_of = [](const std::string& other) {
    return other.empty() ? std::map<std::string, std::string>() : manifest_texts(other);
  };
  run.ticket_facts = facts_of(find_other(pruning.followed_run(), path));
  run.parent_facts = facts_of(find_parent(run));
  run.name = run.fact("options.name");
  if (folder.has_recipe()) run.recipe = read_text_file(folder.recipe_path(), kMaxRecipeBytes);
  run.headline =
      run.fact("headline.name").empty()
          ? Metric{"top1", true, true, "top-1"}
          : Metric{run.fact("headline.name"), run.fact("headline.higher_is_better") == "true",
                   run.fact("headline.is_percent") == "true", run.fact("headline.label")};
  run.levels = read_levels(folder.levels_path(), run.headline);
  for (const LevelResult& row : run.levels) {
    run.layers.push_back(read_layers(folder.layers_path(row.level)));
  }
  run.scores_after_cut = read_scores_after_cut(folder.levels_path(), run);
  run.epochs = read_epochs(folder.metrics_path(), run.headline);
  for (const EpochRecord& epoch : run.epochs) {
    if (epoch.level < 0 || epoch.level >= std::ssize(run.levels)) continue;
    run.levels[epoch.level].samples_per_second = epoch.samples_per_second;
  }
  return run;
}

// A branch's first levels were trained by its parent's options. Past `most_parents`, or if a parent
// has gone or changed, the cost of those is not known.
void add_costs(RunRecord& run, int most_parents) {
  std::vector<double> copied(std::min(run.copied_levels(), std::ssize(run.levels)), NAN);
  run.epoch_samples = run.train_samples();
  try {
    if (const std::string path = find_parent(run); !path.empty() && most_parents > 0) {
      RunRecord parent = read_without_costs(path);
      add_costs(parent, most_parents - 1);
      run.epoch_samples = std::max(run.epoch_samples, parent.epoch_samples);
      for (size_t level = 0; level < std::min(copied.size(), parent.levels.size()); ++level) {
        if (parent.levels[level].weights_sha256 != run.levels[level].weights_sha256) continue;
        copied[level] = parent.costs[level];
      }
    }
  } catch (const InputError&) {
    std::ranges::fill(copied, NAN);  // The parent is damaged, and this run is not.
  }
  run.costs = training_costs(run, std::move(copied));
}

}  // namespace

std::string RunRecord::fact(const std::string& name) const {
  const auto found = facts.find(name);
  return found == facts.end() ? "" : found->second;
}

double RunRecord::number(const char* option) const {
  return std::atof(fact(fmt::format("options.{}", option)).c_str());
}

double RunRecord::train_samples() const {
  return std::max(1.0, std::atof(fact("data.train_images").c_str()));
}

int64_t RunRecord::copied_levels() const {
  const std::string branch = fact("options.branch");
  return branch.empty() ? 0 : RunFolder::level_named_by(branch) + 1;
}

int64_t RunRecord::first_own_level() const {
  const bool has_dense_start = !levels.empty() && levels[0].sparsity == 0;
  return copied_levels() == 1 && has_dense_start ? 0 : copied_levels();
}

bool changes_bits(const std::string& fact) {
  if (fact.starts_with("machine.")) {
    return fact == "machine.processor" || fact == "machine.instruction_set" ||
           fact.starts_with("machine.gpu");
  }
  if (fact.starts_with("data.")) return fact != "data.description" && fact != "data.test_copies";
  if (!fact.starts_with("options.")) return fact.starts_with("inputs.");
  return !has_trait(fact.substr(fact.find('.') + 1), kKeepsBits) && fact != "options.transport" &&
         fact != "options.capture";
}

std::vector<std::string> runs_in(const std::string& folder) {
  std::vector<std::string> found;
  find_runs(folder, 2, found);
  std::ranges::sort(found);
  return found;
}

RunRecord read_run(const std::string& path) {
  RunRecord run = read_without_costs(path);
  add_costs(run, kMostParents);
  return run;
}

std::vector<RunRecord> read_runs(const std::vector<std::string>& folders) {
  std::vector<RunRecord> runs;
  std::set<fs::path> seen;  // A run that is named twice counts once.
  for (const std::string& folder : folders) {
    const std::vector<std::string> paths = runs_in(folder);
    if (paths.empty()) {
      refuse_fmt("{}: holds no run. Give the folder that a run printed, or its --out.", folder);
    }
    for (const std::string& path : paths) {
      if (!seen.insert(fs::canonical(path)).second) continue;
      const RunRecord& run = runs.emplace_back(read_run(path));
      if (run.headline.name == runs[0].headline.name) continue;
      refuse_fmt("{}: measures {}, and {} measures {}. Make a report for each task.", path,
                 run.headline.name, runs[0].path, runs[0].headline.name);
    }
  }
  double most = 1;
  for (const RunRecord& run : runs) most = std::max(most, run.epoch_samples);
  for (RunRecord& run : runs) run.epoch_samples = most;
  return runs;
}

}  // namespace coppice::app
