#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "apps/cli/options.h"

namespace coppice::app {

// std::monostate when the option is not set. A choice is its name.
using OptionValue =
    std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<double>>;

// What the rest of the program needs to know about an option.
enum Trait : unsigned {
  kMain = 1U << 0,            // --help lists it first.
  kKeepsBits = 1U << 1,       // It cannot change a trained weight.
  kPerMachine = 1U << 2,      // The ranks of one job may differ in it.
  kPath = 1U << 3,            // It names a file or a folder, so they may differ in that too.
  kNotInRecipe = 1U << 4,     // It is about one invocation, and not about the run.
  kPruning = 1U << 5,         // It has no effect until something is pruned.
  kOnCard = 1U << 6,          // A model card has a say in it.
  kImages = 1U << 7,          // It is for image classification alone.
  kAlsoOnResume = 1U << 8,    // People give it to go on with a run, and not only to start one.
  kExportsOwnTask = 1U << 9,  // `export` needs it only for an app with a task of its own.
};

// A member of Options, whatever its type.
struct Field {
  enum class Kind { kSwitch, kWhole, kNumber, kText, kList };

  Kind kind;
  const char* choices;  // "a|b", or null.
  OptionValue (*get)(const Options&);
  void (*set)(Options&, const OptionValue&);
};

// An option's one declaration, which serves its flag, recipe key, help and manifest entry.
struct OptionSpec {
  bool is(unsigned any_of) const { return (traits & any_of) != 0; }
  bool applies_to(Command command) const {
    return (commands >> static_cast<int>(command) & 1) != 0;
  }
  bool applies_to(const Options& options) const {
    if (!applies_to(options.command)) return false;
    if (options.has_own_task) return !is(kImages);
    return options.command != Command::kExport || !is(kExportsOwnTask);
  }
  // With --teacher, level 0 is distilled too.
  bool spares_level_0(bool has_teacher) const {
    return is(kPruning) && !(has_teacher && name.starts_with("distill"));
  }
  // It is kept as one text, with commas between the names.
  bool is_list_of_names() const { return value == "NAME..."; }
  std::string_view value_name() const { return field.choices != nullptr ? field.choices : value; }
  OptionValue get(const Options& options) const { return field.get(options); }

  std::string_view name;
  std::string_view value;  // "N" or "PATH", for the help.
  Field field;
  unsigned commands;  // A bit for each Command.
  unsigned traits;
  std::string_view help;
  double least = 0;
  double most = 1e9;
  std::string_view heading = {};
};

std::span<const OptionSpec> all_options();

// Null if there is none. Underscores count as dashes.
const OptionSpec* find_option(std::string name);
// False if there is no such option.
bool has_trait(std::string_view name, unsigned any_of);

}  // namespace coppice::app
