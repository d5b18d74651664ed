#include "apps/commands/claim_folder.h"

#include <optional>

#include "base/text.h"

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

}  // namespace coppice::app
