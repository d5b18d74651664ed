#pragma once

#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/command_line.h"
#include "apps/cli/options.h"

namespace coppice::app {

Options default_options(Command command, const Extensions& extensions);

// The defaults, then what --weights say, then a resumed run's own options, then the recipe, then
// the flags; with the devices, ranks, threads and global batch size worked out. `eval` of a run's
// weights takes that run's recipe unless it is given another. For some experiments it stops at
// read_shared_options().
Options read_options(Command command, const CommandLine& line, const Extensions& extensions);

// For an elastic job that has not begun. It takes the nodes to come to be like this one, which is
// too weak a reason to end a job under way.
void require_shards_for_all_nodes(const Options& options);

// So that a recipe repeats its run from any folder.
Options with_absolute_paths(Options options, const Extensions& extensions);

// Takes the model and its preprocessing from --weights, unless somebody chose them.
void default_to_weights(Options& options, const Extensions& extensions);

}  // namespace coppice::app
