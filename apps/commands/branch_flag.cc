#include "apps/commands/branch_flag.h"

#include <algorithm>

#include "apps/commands/changed_options.h"
#include "apps/commands/read_options.h"
#include "apps/options/recipe.h"
#include "apps/output/manifest_reader.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/checkpoint_folder.h"
#include "base/error.h"

namespace coppice::app {
namespace {

RunFolder parent_of(const std::string& branch) {
  if (const auto found = RunFolder::of_level(branch)) return found->first;
  refuse_input("--branch ", branch, ": is no level of a run. Give a folder such as RUN/levels/00.");
}

}  // namespace

bool inherit_options(const std::string& branch, Options& options) {
  apply_settings(read_recipe(parent_of(branch).recipe_path(), options.command), options);
  const int64_t done =
      RunFolder::level_named_by(branch) - RunFolder::level_named_by(options.branch);
  const bool had_list = options.has_list();
  for (std::vector<double>* list : {&options.sparsities, &options.thresholds}) {
    list->erase(list->begin(), list->begin() + std::clamp<int64_t>(done, 0, std::ssize(*list)));
  }
  options.sparsity = 0;  // That of a 'train' run was for its one level.
  return !had_list || options.has_list();
}

void check_branch(const Options& options, const std::string& data_checksum,
                  const Extensions& extensions) {
  if (options.branch.empty()) return;
  if (options.resume && CheckpointFolder(options.out).newest_good()) return;  // It has begun.
  const RunFolder parent = parent_of(options.branch);
  require_known_format(parent.path());
  const auto found = CheckpointFolder(parent.path()).newest_good();
  if (!found || std::ssize(found->state.levels) <= options.branch_level) {
    refuse_input("--branch ", options.branch, ": the run has no checkpoint from after this level. ",
                 "Let it finish the level, or start from the level's file with --weights.");
  }
  if (found->origin.data_checksum != data_checksum) {
    refuse_input("--data: these are not the images of ", options.branch,
                 ": the checksum differs. Give the same data, wherever it now is.");
  }
  if (options.levels <= options.branch_level) {
    refuse_input("--branch ", options.branch, ": the run would end at level ", options.levels,
                 ". Give --levels above ", options.branch_level, ", or --sparsities.");
  }
  check_branched_options(found->origin.recipe, found->origin.rewind_step, options,
                         default_options(options.command, extensions));
}

}  // namespace coppice::app
