#pragma once

#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/run/run_folder.h"

namespace coppice::app {

// Settles `resume` and `out`, given the path after --resume and the flags' own options. A
// launcher's restart counts as --resume. Throws InputError if the path holds no run, and the flags
// do not describe one to start.
void resolve_resume(Options& options, const std::string& named_path);

// Whether a launcher has started this rank again after a failure.
bool is_restart();

// A line for a shell, which works from any folder.
std::string resume_command(const Options& options);

// --branch RUN/levels/NN

// Applies the options of the branch's parent, less the levels of a list that are done. Returns
// false if those are all of it, so that nothing says how much to prune next.
bool inherit_options(const std::string& branch, Options& options);
// The same, but for those on pruning.
void inherit_training(const std::string& branch, Options& options);

// The run that the level is in. Throws InputError if it is no level.
RunFolder parent_of(const std::string& branch);

}  // namespace coppice::app
