#include "apps/commands/branch_flag.h"

#include <algorithm>

#include "apps/commands/changed_options.h"
#include "apps/commands/manifest.h"
#include "apps/commands/read_options.h"
#include "apps/options/recipe.h"
#include "apps/output/manifest_reader.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/checkpoint_folder.h"
#include "apps/trainer/identity.h"
#include "base/text.h"

namespace coppice::app {
namespace {

RunFolder parent_of(const std::string& branch) {
  if (const auto found = RunFolder::of_level(branch)) return found->first;
  refuse_fmt("--branch {}: is no level of a run. Give a folder such as RUN/levels/00.", branch);
}

}  // namespace

bool inherit_options(const std::string& branch, Options& options) {
  apply_settings(read_recipe(parent_of(branch).recipe_path(), options.command), options);
  options.earlier_run = parent_of(branch).path();
  options.branch_level = RunFolder::level_named_by(options.branch);
  const int64_t done = options.place_in_list(RunFolder::level_named_by(branch)) + 1;
  options.rate_levels = done < 0 && options.rate_levels ? std::optional(-done) : std::nullopt;
  const bool had_list = options.has_list() || options.sparsity > 0;
  for (std::vector<double>* list : {&options.sparsities, &options.thresholds}) {
    list->erase(list->begin(), list->begin() + std::clamp<int64_t>(done, 0, std::ssize(*list)));
  }
  options.sparsity = 0;  // That of a 'train' run was for its one level.
  return !had_list || options.has_list();
}

void check_branch(const Options& options, const Task& task, const Extensions& extensions) {
  if (options.branch.empty()) return;
  if (options.resume && CheckpointFolder(options.out).newest_good()) return;  // It has begun.
  const RunFolder parent = parent_of(options.branch);
  require_known_format(parent.path());
  const auto found = CheckpointFolder(parent.path()).newest_good();
  if (!found || std::ssize(found->state.levels) <= options.branch_level) {
    refuse_fmt(
        "--branch {}: the run has no checkpoint from after this level. Let it finish the level, or "
        "start from the level's file with --weights.",
        options.branch);
  }
  if (!task.has_data_of(found->origin)) {
    refuse_fmt(
        "--data: these are not the images of {}: the checksum differs. Give the same data, "
        "wherever it now is.",
        options.branch);
  }
  Digests first_weights = found->origin.inputs;
  std::erase_if(first_weights, [](const auto& input) {
    return input.first.starts_with("like") || input.first.starts_with("masks-of");
  });
  require_same_inputs(first_weights, task.inputs, parent.path());
  const std::vector<LevelResult>& levels = found->state.levels;
  require_intact_levels(parent, {levels.begin(), levels.begin() + options.branch_level + 1});
  require_same_test_images(parent.path(), task);
  if (options.levels <= options.branch_level) {
    refuse_fmt(
        "--branch {}: the run would end at level {}. Give --levels above {}, or --sparsities.",
        options.branch, options.levels, options.branch_level);
  }
  check_branched_options(found->origin, options, default_options(options.command, extensions));
}

}  // namespace coppice::app
