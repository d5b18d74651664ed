#pragma once

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/run/folder_lock.h"
#include "dist/collectives/process_group.h"

namespace coppice::app {

// What one process of a job works with. It owns none of it.
struct Rank {
  // The one rank that writes files and speaks.
  bool is_leader() const { return group.rank() == 0; }
  DType precision() const {
    return options.precision == Precision::kBf16 ? DType::kBFloat16 : DType::kFloat32;
  }

  // Ask before each write: see FolderLock::folder().
  std::string run_folder() const { return lock != nullptr ? lock->folder() : options.out; }

  const Options& options;
  Runtime& runtime;
  dist::ProcessGroup& group;
  Console& console;
  const FolderLock* lock = nullptr;  // Only the leader of a run has one.
};

}  // namespace coppice::app
