#pragma once

#include <string>
#include <vector>

namespace coppice::app {

// `launch`, which has flags of its own kind and no Options. Returns the exit status.
int launch_command(const std::vector<std::string>& arguments, const std::string& program);

}  // namespace coppice::app
