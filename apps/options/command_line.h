#pragma once

#include <string>
#include <vector>

#include "apps/options/options.h"

// The parts of a command line that are not flags.
namespace coppice::app {

// Removes the command's name from the front of `words`, which is not empty. Throws InputError if
// there is no such command.
Command take_command(std::vector<std::string>& words);

// Whether it takes paths beside its flags, which take_operands() tells apart.
bool has_operands(Command command);

}  // namespace coppice::app
