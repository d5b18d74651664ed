#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/extensions.h"
#include "apps/options/options.h"
#include "apps/output/folder_lock.h"
#include "apps/output/run_folder.h"

namespace coppice::app {

// A job's sole use of its run folder, for as long as this lives.
class RunClaim {
 public:
  // Creates the folder that `options` name, or a fresh one. Throws InputError if another run is
  // live in it, or if it holds a run that these options and this data cannot continue.
  RunClaim(const Options& options, const std::string& data_checksum, const Extensions& extensions);
  RunClaim(const RunClaim&) = delete;
  RunClaim& operator=(const RunClaim&) = delete;
  // Frees the folder's name if the run began here and got nowhere.
  ~RunClaim();

  const RunFolder& folder() const { return folder_; }
  // What differs from the run that is being resumed: "--levels from 5 to 8".
  const std::vector<std::string>& changes() const { return changes_; }

 private:
  void check_resume(const Options& options, const std::string& data_checksum,
                    const Extensions& extensions);

  RunFolder folder_;
  std::optional<FolderLock> lock_;
  bool is_new_ = false;
  std::vector<std::string> changes_;
};

}  // namespace coppice::app
