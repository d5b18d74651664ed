#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "apps/cli/option_table.h"
#include "apps/cli/options.h"
#include "apps/cli/settings.h"

// A recipe is a flat TOML file whose keys are the flags' names.
namespace coppice::app {

inline constexpr int kRecipeFormat = 1;
inline constexpr int64_t kMaxRecipeBytes = 1 << 20;

std::vector<std::string> shipped_recipe_names();

// `path` may be one of those names.
// Keys of other commands are passed over, so that one recipe serves prune, train and eval. Throws
// InputError for any other key, for an empty file, for a file over 1 MiB, or for dotted keys on a
// line over 8 KiB.
std::vector<Setting> read_recipe(const std::string& path, Command command);

std::vector<Setting> parse_recipe(const std::string& text, const std::string& path,
                                  Command command);

// Every option of the command that has a value.
std::string recipe_text(const Options& options);

// As a recipe has it: "" if it is not set.
std::string recipe_value(const OptionValue& value);

}  // namespace coppice::app
