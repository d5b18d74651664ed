#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "apps/options/options.h"

namespace coppice::app {

struct CommandSpec {
  Command command;
  std::string_view name;
  std::string_view usage;  // What follows the name.
  std::string_view summary;
  std::string_view example;
};

std::span<const CommandSpec> all_commands();
const CommandSpec& spec_of(Command command);

// std::monostate when the option is not set.
using OptionValue =
    std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<double>>;

// An option's one declaration, which serves its flag, recipe key, help and manifest entry.
struct OptionSpec {
  bool applies_to(Command command) const;
  bool is_switch() const { return std::holds_alternative<bool Options::*>(member); }
  bool is_list() const { return std::holds_alternative<std::vector<double> Options::*>(member); }
  // A list of names is kept as one text, with commas between them.
  bool is_list_of_names() const { return value == "NAME..."; }

  // Checks and stores the value, given as words. `where` starts the InputError: "--lr".
  void set(Options& options, const std::vector<std::string>& words, const std::string& where) const;
  OptionValue get(const Options& options) const;

  std::string_view name;
  // "N" or "PATH" for the help; or "a|b", which also lists the only values allowed.
  std::string_view value;
  std::variant<bool Options::*, int64_t Options::*, std::optional<int64_t> Options::*,
               double Options::*, std::optional<double> Options::*, std::string Options::*,
               std::vector<double> Options::*>
      member;
  unsigned commands;  // A bit for each Command.
  std::string_view help;
  double least = 0;
  double most = 1e9;
  // Where a run's files come from or go to is no part of its recipe.
  bool is_in_recipe = true;
};

std::span<const OptionSpec> all_options();

// Null if there is none. Underscores count as dashes.
const OptionSpec* find_option(std::string name);

bool never_changes_bits(std::string_view name);
// Whether it has no effect until something is pruned.
bool is_pruning_option(std::string_view name);

}  // namespace coppice::app
