#pragma once

#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/run/folder_lock.h"
#include "apps/run/run_folder.h"
#include "apps/train/workload.h"

namespace coppice::app {

enum class FolderUse { kRun, kExperiment };

// Creates the folder if it is missing, and locks it. Throws InputError if a job is live in it, or
// if it holds results, unless `wants_resume` and they are of this same use.
FolderLock claim_folder(const RunFolder& folder, FolderUse use, bool wants_resume);

// Tells the ranks that the process which started them holds the run folder, and as which owner.
inline constexpr const char* kClaimedVariable = "COPPICE_FOLDER_IS_CLAIMED";

// Throws InputError unless these options and this data can continue the run in the folder. Returns
// the harmless changes.
std::vector<std::string> check_resume(const RunFolder& folder, const Options& options,
                                      const Workload& task, const Extensions& extensions);

// Empty, unless an elastic job is about to go on with ranks that give other bits.
std::string warning_of_other_size(const RunFolder& folder, const Options& options);

// As check_resume(), for the level that --branch names, if it is given.
void check_branch(const Options& options, const Workload& task, const Extensions& extensions);

// That of --out; or else the one that this job chose before its launcher restarted it; or else a
// fresh one, named after `stem`.
RunFolder choose_folder(const Options& options, std::string_view stem);

// A job's sole use of its run folder, for as long as this lives.
class RunClaim {
 public:
  // Creates the folder that `options` name, or a fresh one. Throws InputError if another run is
  // live in it, or if it holds a run that these options and this data cannot continue.
  RunClaim(const Options& options, const Workload& task, const Extensions& extensions);
  RunClaim(const RunClaim&) = delete;
  RunClaim& operator=(const RunClaim&) = delete;
  // Frees the folder's name if the run began here and got nowhere.
  ~RunClaim();

  const RunFolder& folder() const { return folder_; }
  const FolderLock& lock() const { return lock_; }
  // What differs from the run that is being resumed: "--levels from 5 to 8".
  const std::vector<std::string>& changes() const { return changes_; }

 private:
  RunFolder folder_;
  FolderLock lock_;
  bool is_new_;
  std::vector<std::string> changes_;
};

}  // namespace coppice::app
