#include "apps/options/command_line.h"

#include <algorithm>

#include "apps/options/option_table.h"
#include "apps/options/settings.h"
#include "base/split.h"
#include "base/text.h"

namespace coppice::app {

Command take_command(std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const CommandSpec& spec : all_commands()) {
    const std::vector<std::string> name = split(spec.name, ' ');
    if (std::ranges::mismatch(name, words).in1 == name.end()) {
      words.erase(words.begin(), words.begin() + std::ssize(name));
      return spec.command;
    }
    names.emplace_back(spec.name);
  }
  refuse_fmt("'{}' is not a command.{}", words[0], suggest(words[0], names));
}

bool has_operands(Command command) {
  return command == Command::kPack || command == Command::kReport || command == Command::kExport ||
         command == Command::kReproduce;
}

}  // namespace coppice::app
