#include "apps/commands/run_claim.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "apps/commands/changed_options.h"
#include "apps/commands/read_options.h"
#include "apps/options/option_table.h"
#include "apps/trainer/checkpoint_folder.h"
#include "base/error.h"
#include "base/file.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxTextBytes = 1 << 20;

// What stays the same while a launcher restarts its ranks, or "" under none that does.
std::string launcher_identity() {
  if (std::getenv("TORCHELASTIC_RESTART_COUNT") == nullptr) return "";
  const char* id = std::getenv("TORCHELASTIC_RUN_ID");
  return concat_text(id != nullptr ? id : "none", ' ', getppid(), '\n');
}

fs::path identity_file(const fs::path& folder) { return folder / "logs/launcher"; }

// With no --out, the folder that an earlier attempt chose is known only by its launcher.
std::string folder_of_earlier_attempt() {
  std::string newest;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator("runs", error)) {
    const fs::path file = identity_file(entry.path());
    if (fs::exists(file, error) && read_file(file, kMaxTextBytes) == launcher_identity()) {
      newest = std::max(newest, entry.path().native());
    }
  }
  return newest;
}

RunFolder choose_folder(const Options& options) {
  if (!options.out.empty()) return RunFolder(options.out);
  const std::string earlier = options.resume ? folder_of_earlier_attempt() : "";
  return earlier.empty() ? RunFolder::fresh(spec_of(options.command).name) : RunFolder(earlier);
}

[[noreturn]] void refuse_live(const std::string& path) {
  refuse_input(path, ": another run is live in it, and two never share a folder. ",
               "Stop that one first, or give --out another folder.");
}

void require_free_or_resumable(const RunFolder& folder, bool wants_resume) {
  if (!folder.has_run_files() || (wants_resume && folder.holds_run())) return;
  if (FolderLock::is_held(folder.path())) refuse_live(folder.path());
  refuse_input(folder.path(), ": already holds a run's files, which are never overwritten. ",
               folder.holds_run() ? "Add --resume to continue it, give" : "Give",
               " --out another folder, or leave it out for a fresh one.");
}

}  // namespace

RunClaim::RunClaim(const Options& options, const std::string& data_checksum,
                   const Extensions& extensions)
    : folder_(choose_folder(options)) {
  // Before the lock so as to leave no trace, and again because only then is the answer final.
  require_free_or_resumable(folder_, options.resume);
  folder_.create();
  lock_ = FolderLock::take(folder_.path());
  if (!lock_) refuse_live(folder_.path());
  require_free_or_resumable(folder_, options.resume);

  is_new_ = !folder_.has_run_files();
  if (!is_new_) changes_ = check_resume(folder_, options, data_checksum, extensions);
  if (options.out.empty() && !launcher_identity().empty()) {
    replace_file(identity_file(folder_.path()), launcher_identity());
  }
}

RunClaim::~RunClaim() {
  if (is_new_) close_quietly([this] { folder_.release_if_unused(); });
}

std::vector<std::string> check_resume(const RunFolder& folder, const Options& options,
                                      const std::string& data_checksum,
                                      const Extensions& extensions) {
  const std::string& path = folder.path();
  const std::optional<CheckpointFolder::Found> found = CheckpointFolder(path).newest_good();
  std::error_code error;
  if (!found && fs::exists(path + "/levels.csv", error)) {
    refuse_input(path, ": has finished levels, but no checkpoint to resume from. ",
                 "Start a new run, with --weights to go on from one of them.");
  }
  if (found && found->origin.data_checksum != data_checksum) {
    refuse_input("--data: these are not the images that the run in ", path,
                 " began with: the checksum differs. Give the same data, wherever it now is.");
  }
  if (!found && !folder.has_recipe()) return {};  // It died as it began.
  // The checkpoint's copy counts, since recipe.toml is easily edited.
  const std::string recipe =
      found ? found->origin.recipe : read_file(folder.recipe_path(), kMaxTextBytes);
  Options named = options;
  named.out = path;
  return check_changed_options(recipe, found ? found->state.at.level : 0, named,
                               default_options(options.command, extensions));
}

}  // namespace coppice::app
