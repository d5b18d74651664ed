#pragma once

#include <string>

#include "apps/extensions.h"
#include "apps/options/options.h"
#include "apps/trainer/task.h"

// --branch RUN/levels/NN
namespace coppice::app {

// Applies the options of the branch's parent, less the levels of a list that are done. Returns
// false if those are all of it, so that nothing says how much to prune next.
bool inherit_options(const std::string& branch, Options& options);

// Throws InputError unless these options and this data can go on from the level, if one is named.
void check_branch(const Options& options, const Task& task, const Extensions& extensions);

}  // namespace coppice::app
