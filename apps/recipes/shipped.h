#pragma once

#include <map>
#include <string>
#include <string_view>

namespace coppice::app {

// The text of each recipe in this folder, by its name without ".toml". They are in the binary.
std::map<std::string, std::string_view> shipped_recipes();

}  // namespace coppice::app
