#pragma once

#include <string>
#include <vector>

#include "apps/cli/options.h"
#include "apps/run/run_state.h"

// A file that has moved is no change, if the origin has its digest: the caller compares those.
namespace coppice::app {

// The options that a run had. One that its version lacked behaved as its default does.
Options options_of_recipe(const std::string& recipe, const Options& defaults);

// Holds `now` against the run that they are to continue, which has come to `at`. Returns the
// changes, as "--levels from 5 to 8". Throws an InputError that names those that would change the
// run's bits.
std::vector<std::string> check_changed_options(const RunOrigin& origin, const Position& at,
                                               const Options& now, const Options& defaults);

// Whether the options give the run's levels more epochs.
bool adds_epochs(const RunOrigin& origin, const Options& now);

// Throws InputError for a change from the parent that a branch cannot have. It may prune in any
// way. It may train in another way too, unless it rewinds to the parent's weights.
void check_branched_options(const RunOrigin& parent, const Options& now, const Options& defaults);

}  // namespace coppice::app
