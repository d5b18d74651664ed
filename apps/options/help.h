#pragma once

#include <string>
#include <vector>

#include "apps/options/options.h"

namespace coppice::app {

std::string program_help(const std::string& program);

// For `defaults.command`.
std::string command_help(const std::string& program, const Options& defaults,
                         const std::vector<std::string>& models);

}  // namespace coppice::app
