#include "apps/commands/run_claim.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "apps/commands/changed_options.h"
#include "apps/commands/claim_folder.h"
#include "apps/commands/manifest.h"
#include "apps/commands/read_options.h"
#include "apps/commands/resume_flag.h"
#include "apps/options/option_table.h"
#include "apps/options/recipe.h"
#include "apps/output/manifest_reader.h"
#include "apps/trainer/checkpoint_folder.h"
#include "apps/trainer/identity.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/launch/restarts.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

fs::path identity_file(const fs::path& folder) { return folder / "logs/launcher"; }

// With no --out, the folder that an earlier attempt chose is known only by its launcher.
std::string folder_of_earlier_attempt() {
  std::string newest;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator("runs", error)) {
    const fs::path file = identity_file(entry.path());
    if (fs::exists(file, error) && read_file(file, kMaxRecipeBytes) == dist::restart_identity()) {
      newest = std::max(newest, entry.path().native());
    }
  }
  return newest;
}

}  // namespace

RunFolder choose_folder(const Options& options, std::string_view stem) {
  if (!options.out.empty()) return RunFolder(options.out);
  const std::string earlier = options.resume ? folder_of_earlier_attempt() : "";
  if (!earlier.empty()) return RunFolder(earlier);
  RunFolder folder = RunFolder::fresh(stem);
  if (const std::string identity = dist::restart_identity(); !identity.empty()) {
    make_folder(identity_file(folder.path()).parent_path());
    replace_file(identity_file(folder.path()), identity);
  }
  return folder;
}

RunClaim::RunClaim(const Options& options, const Task& task, const Extensions& extensions)
    : folder_(choose_folder(options, spec_of(options.command).name)),
      lock_(claim_folder(folder_, FolderUse::kRun, options.resume)),
      is_new_(!folder_.has_run_files()) {
  if (!is_new_) changes_ = check_resume(folder_, options, task, extensions);
}

RunClaim::~RunClaim() {
  try {
    if (is_new_) RunFolder(lock_.folder()).release_if_unused();
  } catch (const Error&) {
    return;  // The folder is no longer ours, as the run has said.
  }
}

std::vector<std::string> check_resume(const RunFolder& folder, const Options& options,
                                      const Task& task, const Extensions& extensions) {
  const std::string& path = folder.path();
  require_known_format(path);
  const std::optional<CheckpointFolder::Found> found = CheckpointFolder(path).newest_good();
  std::error_code error;
  if (!found && fs::exists(path + "/levels.csv", error)) {
    refuse_fmt(
        "{}: has finished levels, but no checkpoint to resume from. Start a new run, with "
        "--weights to go on from one of them.",
        path);
  }
  if (found && !task.has_data_of(found->origin)) {
    refuse_fmt(
        "--data: these are not the images that the run in {} began with: the checksum differs. "
        "Give the same data, wherever it now is.",
        path);
  }
  if (!found && !folder.has_recipe()) return {};  // It died as it began.
  // The checkpoint's copy counts, since recipe.toml is easily edited.
  const RunOrigin origin =
      found ? found->origin : RunOrigin{read_file(folder.recipe_path(), kMaxRecipeBytes)};
  require_same_inputs(origin.inputs, task.inputs, path);
  Options named = options;
  named.out = path;
  std::vector<std::string> changes =
      check_changed_options(origin, found ? found->state.at : Position(), named,
                            default_options(options.command, extensions));
  if (!found) return changes;
  const std::string newest = fs::path(found->path).filename();
  if (!options.named_checkpoint.empty() && options.named_checkpoint < newest && !is_restart()) {
    refuse_fmt(
        "--resume: {} is not the run's newest checkpoint, and going back would discard finished "
        "work. Give --resume {}, or start a new run from a level with --branch.",
        options.named_checkpoint, path);
  }
  // A level that gets more epochs is saved anew.
  if (found->state.levels.empty() || adds_epochs(origin, options)) return changes;
  require_intact_levels(folder, found->state.levels);
  require_same_test_images(path, task);
  return changes;
}

}  // namespace coppice::app
