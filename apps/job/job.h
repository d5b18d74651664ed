#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/run/rank.h"
#include "dist/collectives/process_group.h"
#include "dist/diagnostics/postmortem.h"
#include "dist/rendezvous/membership.h"

namespace coppice::app {

// How this process was started.
struct Invocation {
  // False in a rank that a launcher started.
  bool is_first_process() const { return !membership; }

  std::vector<std::string> arguments;
  const Extensions& extensions;
  dist::Postmortem& postmortem;
  std::optional<dist::Membership> membership;
};

// Whether the first process starts ranks, and does not do the work itself. Even one rank of a run
// gets a launcher, which keeps its log and outlives it to say why it died.
bool needs_launcher(const Options& options);

// Has every rank do `work`, and returns the exit status. The first process starts the ranks
// with its own arguments and `more_arguments`, if they need a launcher.
int run_on_ranks(const Invocation& invocation, const Options& options,
                 const std::function<void(const Rank&)>& work,
                 const std::vector<std::string>& more_arguments = {});

}  // namespace coppice::app
