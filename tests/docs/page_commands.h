#pragma once

#include <string>
#include <vector>

namespace coppice::test {

// The arguments of each `coppice` command in a page's code blocks, and of each that its text quotes
// in full, in order. Continued lines are joined, and comments are dropped.
std::vector<std::string> commands_in(const std::string& page);

}  // namespace coppice::test
