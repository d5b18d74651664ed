#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "apps/cli/option_table.h"
#include "apps/cli/options.h"

namespace coppice::app {

// One option as a flag or a recipe gave it.
struct Setting {
  // Checks the words, and stores their value.
  void apply(Options& options) const;

  const OptionSpec* option;
  std::vector<std::string> words;
  std::string where;  // For messages: "--lr", or "sweep.toml:3: lr".
};

// The first setting of the option `name`, or null.
const Setting* find_setting(const std::vector<Setting>& settings, std::string_view name);

// Applies the settings of one source over those of earlier ones.
void apply_settings(const std::vector<Setting>& settings, Options& options);
// Those that a run recorded. They have a scope even if nobody chose it, which need not suit another
// kind of pruning.
void apply_settings_of_run(const std::vector<Setting>& settings, Options& options);

// For an option or a command that is about images.
[[noreturn]] void refuse_for_own_task(std::string_view what);

// " Did you mean PREFIXNAME?" for a name that is close to `given`, or "" if none is.
std::string suggest(std::string_view given, const std::vector<std::string>& names,
                    std::string_view prefix = "");
std::string suggest_option(std::string_view word, Command command, std::string_view prefix);

// The items of --exclude or --controls.
std::vector<std::string> names_in(const std::string& list);
// Of --memory-limit: 0 if there is none. Throws InputError unless it is a size with a unit.
int64_t bytes_in(const std::string& memory_limit);

// As a flag takes it: "" if it is not set.
std::string value_text(const OptionValue& value);

}  // namespace coppice::app
