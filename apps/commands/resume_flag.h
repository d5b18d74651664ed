#pragma once

#include <string>
#include <vector>

#include "apps/options/options.h"

namespace coppice::app {

// --resume is a switch, but may also name the run: by its folder, or as torchvision does by a file
// in it. Leaves the switch alone in `flags`, and returns the run's folder, or "" if none is named.
std::string take_resumed_folder(std::vector<std::string>& flags);

// Settles `resume` and `out`, given that folder. A launcher's restart counts as --resume.
void resolve_resume(Options& options, const std::string& named_folder);

// Whether a launcher has started this rank again after a failure.
bool is_restart();

// A line for a shell, which works from any folder.
std::string resume_command(const Options& options);

}  // namespace coppice::app
