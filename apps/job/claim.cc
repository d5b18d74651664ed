#include "apps/job/claim.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "apps/cli/command_line.h"
#include "apps/cli/recipe.h"
#include "apps/job/manifest.h"
#include "apps/job/read_options.h"
#include "apps/job/resume.h"
#include "apps/run/changed_options.h"
#include "apps/run/checkpoints.h"
#include "apps/run/identity.h"
#include "apps/run/json.h"
#include "apps/run/run_state.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/rendezvous/launchers.h"

namespace coppice::app {
namespace {

[[noreturn]] void refuse_live(const std::string& path) {
  refuse_fmt(
      "{}: another run is live in it, and two never share a folder. Stop that one first, or give "
      "--out another folder.",
      path);
}

void require_free_or_resumable(const RunFolder& folder, FolderUse use, bool wants_resume) {
  if (!folder.has_run_files()) return;
  const bool can_resume = use == FolderUse::kRun ? folder.holds_run() : folder.holds_experiment();
  if (wants_resume && can_resume) return;
  if (FolderLock::is_held(folder.path())) refuse_live(folder.path());
  refuse_fmt(
      "{}: already holds a run's files, which are never overwritten. {} --out another folder, or "
      "leave it out for a fresh one.",
      folder.path(), can_resume ? "Add --resume to continue it, give" : "Give");
}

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

void require_same_metrics(const RunOrigin& origin, const Workload& task, const std::string& run) {
  if (origin.metrics == task.metric_names()) return;
  refuse_fmt(
      "{}: its metrics are '{}', and this program's are '{}'. Use the program that wrote it, or "
      "start a new run with --weights.",
      run, origin.metrics, task.metric_names());
}

}  // namespace

FolderLock claim_folder(const RunFolder& folder, FolderUse use, bool wants_resume) {
  // Before the lock so as to leave no trace, and again because only then is the answer final.
  require_free_or_resumable(folder, use, wants_resume);
  if (use == FolderUse::kRun) {
    folder.create();
  } else {
    folder.create_empty();
  }
  std::optional<FolderLock> lock = FolderLock::take(folder.path());
  if (!lock) refuse_live(folder.path());
  require_free_or_resumable(folder, use, wants_resume);
  return std::move(*lock);
}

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

RunClaim::RunClaim(const Options& options, const Workload& task, const Extensions& extensions)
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
                                      const Workload& task, const Extensions& extensions) {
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
  if (found) require_same_metrics(found->origin, task, path);
  if (found && !task.has_data_of(found->origin)) {
    refuse_fmt(
        "--data: these are not the {} that the run in {} began with: the checksum differs. "
        "Give the same data, wherever it now is.",
        task.unit, path);
  }
  if (!found && !folder.has_recipe()) return {};  // It died as it began.
  // The checkpoint's copy counts, since recipe.toml is easily edited.
  const RunOrigin origin =
      found ? found->origin : RunOrigin{read_file(folder.recipe_path(), kMaxRecipeBytes)};
  require_same_inputs(origin.inputs, task.inputs, path);
  Options named = options;
  named.out = path;
  const Options defaults = default_options(options.command, extensions);
  // An elastic job goes on with the ranks that it has, and warns of that.
  if (dist::read_max_nodes() && !options.shards) {
    named.ranks = options_of_recipe(origin.recipe, defaults).ranks;
  }
  std::vector<std::string> changes =
      check_changed_options(origin, found ? found->state.at : Position(), named, defaults);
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

std::string warning_of_other_size(const RunFolder& folder, const Options& options) {
  if (!dist::read_max_nodes() || options.shards || !folder.has_recipe()) return "";
  const std::string recipe = read_file(folder.recipe_path(), kMaxRecipeBytes);
  const int64_t before = options_of_recipe(recipe, options).ranks.value();
  if (before == options.ranks) return "";
  return fmt::format(
      "warning: the world size goes from {} to {}. The batch stays {}, but the bits will differ "
      "from an undisturbed run's. Only a run begun with --shards keeps them.",
      before, *options.ranks, options.batch_size);
}

void check_branch(const Options& options, const Workload& task, const Extensions& extensions) {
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
  require_same_metrics(found->origin, task, parent.path());
  if (!task.has_data_of(found->origin)) {
    refuse_fmt(
        "--data: these are not the {} of {}: the checksum differs. Give the same data, "
        "wherever it now is.",
        task.unit, options.branch);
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
