#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "apps/options/settings.h"

namespace coppice::app {

// There are several ways to say how much each level removes. Before one source's settings are
// applied, this forgets the way that an earlier source chose, if they name another.
void drop_earlier_amounts(const std::vector<Setting>& settings, Options& options);

// What the files that the options name have to say about the levels.
struct PruningHistory {
  int64_t levels_of_other_run = 0;  // That of --like or --masks-of.
  double first_sparsity = 0;        // Of the weights that pruning starts from.
  std::optional<PruningArea> resumed = {};
};

// Refuses pruning options that do not go together, turns --sparsity into a list, joins a list to
// the levels of a resumed run, and counts the levels.
void resolve_pruning(Options& options, const std::vector<Setting>& flagged,
                     const PruningHistory& history);

// N and M. Throws InputError unless --pattern is empty or holds them.
std::optional<std::pair<int64_t, int64_t>> pattern_of(const Options& options);

// The items of --exclude or --controls.
std::vector<std::string> names_in(const std::string& list);

}  // namespace coppice::app
