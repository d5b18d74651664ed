#pragma once

#include <string>
#include <vector>

#include "apps/options/options.h"

namespace coppice::app {

// --resume is a switch, but may also name the run: by its folder, or as torchvision does by a file
// in it. Leaves the switch alone in `flags`, and returns that path, or "" if there is none.
std::string take_resumed_path(std::vector<std::string>& flags);

// Settles `resume` and `out`, given that path and the flags' own options. A launcher's restart
// counts as --resume. Throws InputError if the path holds no run, and the flags do not describe one
// to start.
void resolve_resume(Options& options, const std::string& named_path);

// Whether a launcher has started this rank again after a failure.
bool is_restart();

// A line for a shell, which works from any folder.
std::string resume_command(const Options& options);

}  // namespace coppice::app
