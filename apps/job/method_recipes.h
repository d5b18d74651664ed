#pragma once

#include <string>
#include <vector>

#include "apps/cli/options.h"
#include "apps/cli/settings.h"

// A method is a small recipe, built in or the user's, that is laid over an experiment's options.
namespace coppice::app {

// The one that trains each seed's level 0 for the others.
inline constexpr const char* kDenseMethod = "dense";

// Those of --methods.
std::vector<std::string> methods_in(const Options& options);
bool is_method_file(const std::string& method);
// For its folders: a file's name without the ending.
std::string method_name(const std::string& method);
// Throws InputError if there is no such method, or if it sets what all must share.
std::vector<Setting> read_method(const std::string& method);

// For a branch: takes back the options by which the parent's method may differ from another.
void forget_method(const Options& defaults, Options& options);
// Applies the experiment's settings that suit the method, and then its own.
void apply_method(const std::string& method, const std::vector<Setting>& shared, Options& options);

// Whether its level 0 would be the one that the experiment's options train.
bool shares_dense_level(const std::string& method, const Options& shared);

// Refuses a flag of the experiment that does nothing in any of these runs.
void refuse_unused_flags(const std::vector<Setting>& flagged, const std::vector<Options>& runs);

}  // namespace coppice::app
