#pragma once

#include <span>
#include <string>
#include <vector>

#include "apps/cli/options.h"
#include "apps/cli/settings.h"

namespace coppice::app {

struct CommandSpec {
  // Whether it takes paths beside its flags.
  bool has_operands() const { return !usage.starts_with('-') && !usage.starts_with('['); }

  bool is_for_images() const {
    return command == Command::kPack || command == Command::kBenchStep ||
           command == Command::kBenchLoader || command == Command::kPredict;
  }

  Command command;
  std::string_view name;
  std::string_view usage;  // What follows the name.
  std::string_view summary;
  std::string_view example;
};

std::span<const CommandSpec> all_commands();
const CommandSpec& spec_of(Command command);

// Removes the command's name from the front of `words`, which is not empty. Throws InputError if
// there is no such command.
Command take_command(std::vector<std::string>& words);

// What follows a command's name.
struct CommandLine {
  std::vector<Setting> settings;
  std::vector<std::string> operands;
  std::vector<std::string> typed;  // Each flag, as it was spelt.
  // --resume is a switch, but may also name the run: by its folder, or as torchvision does by a
  // file in it.
  std::string resumed_path;
};

// A switch is turned off by --no-NAME. A list is several words, or one with commas. torchvision's
// spellings are read too. Throws InputError for a flag that the command lacks.
CommandLine parse_command_line(Command command, const std::vector<std::string>& words);

std::string program_help(const std::string& program, bool has_own_task);
// What it does, its usage and an example: the start of every command's help.
std::string help_heading(const std::string& program, Command command);
// For `defaults.command`.
std::string command_help(const std::string& program, const Options& defaults,
                         const std::vector<std::string>& models);

}  // namespace coppice::app
