#include "apps/options/help.h"

#include "apps/options/option_table.h"
#include "apps/options/recipe.h"
#include "base/split.h"
#include "base/text.h"

namespace coppice::app {
namespace {

// The second column is wrapped to fit 100 characters.
std::string two_columns(const std::string& left, const std::string& right, size_t indent) {
  constexpr size_t kWidth = 100;
  std::string text;
  std::string line = "  " + left;
  const auto end_line = [&] {
    text += line + '\n';
    line.clear();
  };
  if (line.size() >= indent) end_line();
  for (const std::string& word : split(right, ' ')) {
    if (line.size() + 1 + word.size() > kWidth) end_line();
    line.resize(std::max(line.size(), indent), ' ');
    line += ' ' + word;
  }
  end_line();
  return text;
}

std::string default_note(const OptionValue& value) {
  const auto note = []<class T>(const T& given) -> std::string {
    if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, double> ||
                  std::is_same_v<T, std::string>) {
      return fmt::format(" (default: {})", given);
    } else {
      return "";
    }
  };
  return std::visit(note, value);
}

}  // namespace

std::string program_help(const std::string& program) {
  std::string text = fmt::format("Usage: {} COMMAND [FLAGS]\n\n", program);
  for (const CommandSpec& command : all_commands()) {
    text += two_columns(std::string(command.name), std::string(command.summary), 18);
  }
  return fmt::format(
      "{}\n'{} COMMAND --help' gives its flags and an example, and '{} --version' this build.\n",
      text, program, program);
}

std::string help_heading(const std::string& program, Command command) {
  const CommandSpec& spec = spec_of(command);
  return fmt::format("{}.\n\nUsage:   {} {} {}\nExample: {} {} {}\n\n", spec.summary, program,
                     spec.name, spec.usage, program, spec.name, spec.example);
}

std::string command_help(const std::string& program, const Options& defaults,
                         const std::vector<std::string>& models) {
  std::string text = help_heading(program, defaults.command);
  for (const OptionSpec& option : all_options()) {
    if (!option.applies_to(defaults.command)) continue;
    text += two_columns(fmt::format("--{} {}", option.name, option.value),
                        fmt::format("{}{}", option.help, default_note(option.get(defaults))), 28);
  }
  if (defaults.command == Command::kReproduce) {
    text +=
        "Flags of 'prune' go to the new run, such as --out, --levels 1, or --data if it has "
        "moved.\n";
  }
  if (!find_option("model")->applies_to(defaults.command)) return text;
  return fmt::format(
      "{}\nModels: {}\nRecipes: {}\nThe flags of torchvision's train.py work too, such as "
      "--data-path, -b, -j and --amp.\n",
      text, join(models, ", "), join(shipped_recipe_names(), ", "));
}

}  // namespace coppice::app
