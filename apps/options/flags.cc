#include "apps/options/flags.h"

#include "base/error.h"
#include "base/split.h"

namespace coppice::app {
namespace {

bool is_flag(const std::string& word) { return word.starts_with("--"); }

std::vector<std::string> split_at_commas(const std::vector<std::string>& words) {
  std::vector<std::string> items;
  for (const std::string& word : words) {
    for (std::string& item : split(word, ',')) {
      if (!item.empty()) items.push_back(std::move(item));
    }
  }
  return items;
}

Setting find_flag(Command command, const std::string& name) {
  Setting setting{.option = find_option(name), .where = "--" + name};
  if (const OptionSpec* negated = name.starts_with("no-") ? find_option(name.substr(3)) : nullptr;
      negated != nullptr && negated->is_switch()) {
    setting.option = negated;
    setting.words = {"false"};
  }
  if (setting.option == nullptr) {
    refuse_input(setting.where, ": no such flag.", suggest_option(name, command, "--"));
  }
  if (!setting.option->applies_to(command)) {
    refuse_input(setting.where, ": is not a flag of '", spec_of(command).name,
                 "'. Leave it out; --help lists those that are.");
  }
  return setting;
}

}  // namespace

std::vector<Setting> parse_flags(Command command, std::span<const std::string> arguments) {
  std::vector<Setting> settings;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& word = *next++;
    if (!is_flag(word)) {
      refuse_input('\'', word, "' follows no flag that takes it. Flags are written --name VALUE; ",
                   "--help lists them.");
    }
    const size_t equals = word.find('=');
    Setting setting = find_flag(command, word.substr(0, equals).substr(2));
    if (equals != std::string::npos) {
      setting.words.push_back(word.substr(equals + 1));
    } else if (setting.option->is_switch()) {
      if (setting.words.empty()) setting.words = {"true"};
    } else {
      while (next != arguments.end() && !is_flag(*next) &&
             (setting.words.empty() || setting.option->is_list())) {
        setting.words.push_back(*next++);
      }
    }
    if (setting.option->is_list()) setting.words = split_at_commas(setting.words);
    settings.push_back(std::move(setting));
  }
  return settings;
}

}  // namespace coppice::app
