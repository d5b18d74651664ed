#pragma once

#include <string>
#include <vector>

#include "apps/options/options.h"

namespace coppice::app {

std::string program_help(const std::string& program);

// What it does, its usage and an example: the start of every command's help.
std::string help_heading(const std::string& program, Command command);

// For `defaults.command`.
std::string command_help(const std::string& program, const Options& defaults,
                         const std::vector<std::string>& models);

}  // namespace coppice::app
