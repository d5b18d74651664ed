#pragma once

#include <string>
#include <vector>

#include "apps/options/options.h"

namespace coppice::app {

// Holds `options` against the recipe of the run that they are to continue, which has reached
// `level`. Returns the changes, as "--levels from 5 to 8". Throws an InputError that names those
// that would change the run's bits.
std::vector<std::string> check_changed_options(const std::string& recipe, int64_t level,
                                               const Options& options, const Options& defaults);

// Throws InputError for a change from the parent's `recipe` that a branch cannot have. It may prune
// in any way. It may train in another way too, unless it rewinds to the parent's weights.
void check_branched_options(const std::string& recipe, int64_t parents_rewind_step,
                            const Options& options, const Options& defaults);

}  // namespace coppice::app
