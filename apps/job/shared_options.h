#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/cli/options.h"
#include "apps/cli/settings.h"

// The runs of an experiment with --methods or --branch differ in more than their seeds. Such an
// experiment keeps only the options that were given, and each run works out the rest for itself.
namespace coppice::app {

// In --branch, it stands for each seed's folder.
inline constexpr std::string_view kEachSeed = "/seed-*";

// Of an experiment.
inline bool has_shared_options(const Options& options) {
  return !options.methods.empty() || !options.branch.empty();
}

// As apply_settings(), but --flops may stand beside another amount, for the methods that cut
// channels.
void apply_shared_settings(std::vector<Setting> settings, Options& options);

// A resumed experiment's options, then the recipe, then the flags; or nothing, if they describe no
// such experiment. `given` has the flags alone.
std::optional<Options> read_shared_options(const Options& given,
                                           const std::vector<Setting>& flagged, Options defaults);

// For experiment.toml.
std::string shared_recipe_text(const Options& options);

}  // namespace coppice::app
