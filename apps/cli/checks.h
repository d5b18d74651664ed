#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "apps/cli/options.h"
#include "apps/cli/settings.h"

// How options bear on each other. Each of these throws InputError for some that do not go together.
namespace coppice::app {

// Fills in the optimiser's usual learning rate.
void resolve_training(TrainingOptions& options);
// For trained weights that get a new head. It changes only what nobody has chosen.
void default_to_fine_tuning(Options& options);

// What the files that the options name have to say about the levels.
struct PruningHistory {
  int64_t levels_of_other_run = 0;  // That of --like or --masks-of.
  double first_sparsity = 0;        // Of the weights that pruning starts from.
  std::optional<PruningOptions> resumed = {};
};

// Turns --sparsity into a list, joins a list to the levels of a resumed run, and counts the levels.
void resolve_pruning(Options& options, const std::vector<Setting>& flagged,
                     const PruningHistory& history);
// Fills in the settings of --regrow, or without it, clears them.
void resolve_regrowth(Options& options);
// The same for those of --compress and --local-steps.
void resolve_exchange(Options& options);
// --seeds and --controls, which resolve_pruning() checks too.
void check_experiment(const Options& options);
// N and M of --pattern, if it has them.
std::optional<std::pair<int64_t, int64_t>> pattern_of(const PruningOptions& options);

// Refuses a flag that the other options leave with nothing to do: whoever typed it believes that it
// works. The options are resolved.
void refuse_idle_flags(const Options& options, const std::vector<Setting>& flagged);

}  // namespace coppice::app
