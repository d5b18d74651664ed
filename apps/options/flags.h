#pragma once

#include <span>
#include <string>
#include <vector>

#include "apps/options/settings.h"

namespace coppice::app {

// Reads --name VALUE, --name=VALUE, --switch and --no-switch. A list is several words, or one with
// commas. torchvision's spellings are read too. Throws InputError for a flag that the command
// lacks.
std::vector<Setting> parse_flags(Command command, std::span<const std::string> arguments);

// Removes and returns the words that belong to no flag.
std::vector<std::string> take_operands(std::vector<std::string>& words);

}  // namespace coppice::app
