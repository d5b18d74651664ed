#pragma once

#include "apps/output/folder_lock.h"
#include "apps/output/run_folder.h"

namespace coppice::app {

enum class FolderUse { kRun, kExperiment };

// Creates the folder if it is missing, and locks it. Throws InputError if a job is live in it, or
// if it holds results, unless `wants_resume` and they are of this same use.
FolderLock claim_folder(const RunFolder& folder, FolderUse use, bool wants_resume);

}  // namespace coppice::app
