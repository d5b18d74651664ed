#pragma once

#include <string>
#include <vector>

#include "dist/launch/supervisor.h"

// The flags of `launch`. They are torchrun's, and no part of any recipe.
namespace coppice::app {

struct LaunchRequest {
  bool asks_for_help = false;
  std::string ranks_word;  // "auto", "cpu" or "gpu", if one stands in for options.ranks.
  bool is_node_count_given = false;
  dist::LaunchOptions options;
  std::vector<std::string> command;
};

// The program starts after "--", or at the first word that is no flag's. As in torchrun, a flag
// that is not given is taken from its variable: --node-rank from PET_NODE_RANK.
LaunchRequest parse_launch_flags(const std::vector<std::string>& arguments);

std::string launch_help(const std::string& program);

}  // namespace coppice::app
