#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "coppice/dist.h"

// What the examples share: flags, and the start and the end of a rank.
namespace coppice::example {

struct Flag {
  std::string name;
  std::variant<int*, std::string*> value;  // It holds the default, and gets what is given.
  int least = 1;                           // For a number.
  std::vector<std::string> choices;        // For a text. Empty allows any.
};

// Reads `flags`, --devices and --ranks, calls `work` in each rank of a job, and returns the exit
// status.
int run(int argc, char** argv, const std::vector<Flag>& flags,
        const std::function<void(dist::ProcessGroup&)>& work, int default_ranks = 2);

}  // namespace coppice::example
