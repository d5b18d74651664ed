#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/extensions.h"
#include "apps/trainer/rank.h"
#include "dist/launch/membership.h"

namespace coppice::app {

// How this process was started.
struct Invocation {
  // False in a rank that a launcher started.
  bool is_first_process() const { return !membership; }

  std::vector<std::string> arguments;
  const Extensions& extensions;
  std::optional<dist::Membership> membership;
};

// Has every rank do `work`, and returns the exit status. The first process starts the ranks
// with its own arguments and `more_arguments`, unless there is one rank and no run folder.
int run_on_ranks(const Invocation& invocation, const Options& options,
                 const std::function<void(const Rank&)>& work,
                 const std::vector<std::string>& more_arguments = {});

}  // namespace coppice::app
