#include "apps/options/flags.h"

#include <algorithm>
#include <optional>

#include <cctype>
#include <iterator>
#include "apps/options/torchvision_flags.h"
#include "base/split.h"
#include "base/text.h"

namespace coppice::app {
namespace {

// A flag, and the value that is part of the same word: "--lr=1" or "-j8".
struct FlagWord {
  std::string flag;
  std::optional<std::string> value;
};

bool is_flag(const std::string& word) {
  return word.starts_with("--") || !our_name_for(word.substr(0, 2)).empty();
}

FlagWord cut_flag_word(const std::string& word) {
  const bool is_short = !word.starts_with("--");
  const size_t end = is_short ? 2 : word.find('=');
  FlagWord parts{word.substr(0, end)};
  std::ranges::replace(parts.flag, '_', '-');
  if (end < word.size()) parts.value = word.substr(word[end] == '=' ? end + 1 : end);
  return parts;
}

bool is_padded_with_zeros(const std::string& item) {
  return item.size() > 1 && item[0] == '0' &&
         std::isdigit(static_cast<unsigned char>(item[1])) != 0;
}

std::vector<std::string> split_at_commas(const Setting& setting) {
  std::vector<std::string> items;
  for (const std::string& word : setting.words) {
    const std::vector<std::string> parts = split(word, ',');
    if (!is_padded_with_zeros(parts[0]) && std::ranges::any_of(parts, is_padded_with_zeros)) {
      refuse_fmt(
          "{}: '{}' looks like one number, but a comma separates two. Write numbers such as 0.01 "
          "and 1000.",
          setting.where, word);
    }
    std::ranges::copy_if(parts, std::back_inserter(items),
                         [](auto& item) { return !item.empty(); });
  }
  return items;
}

Setting find_flag(Command command, const std::string& flag) {
  const std::string_view renamed = our_name_for(flag);
  const std::string name = renamed.empty() ? flag.substr(2) : std::string(renamed);
  Setting setting{.option = find_option(name), .where = flag};
  if (const OptionSpec* negated = name.starts_with("no-") ? find_option(name.substr(3)) : nullptr;
      negated != nullptr && negated->is_switch()) {
    setting.option = negated;
    setting.words = {"false"};
  }
  if (setting.option == nullptr) {
    refuse_fmt("{}: no such flag.{}", setting.where, suggest_option(name, command, "--"));
  }
  if (!setting.option->applies_to(command)) {
    refuse_fmt("{}: is not a flag of '{}'. Leave it out; --help lists those that are.",
               setting.where, spec_of(command).name);
  }
  return setting;
}

// An option of ours that bears the same name comes first.
std::optional<ForeignFlag> as_foreign_flag(const std::string& flag) {
  return find_option(flag.substr(2)) != nullptr ? std::nullopt : find_foreign_flag(flag);
}

}  // namespace

std::vector<Setting> parse_flags(Command command, std::span<const std::string> arguments) {
  std::vector<Setting> settings;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& word = *next++;
    if (!is_flag(word)) {
      refuse_fmt(
          "'{}' follows no flag that takes it. Flags are written --name VALUE; --help lists them.",
          word);
    }
    auto [flag, value] = cut_flag_word(word);
    if (const std::optional<ForeignFlag> foreign = as_foreign_flag(flag)) {
      if (foreign->takes_value && !value && next != arguments.end() && !is_flag(*next)) {
        value = *next++;
      }
      for (Setting& setting : parse_flags(command, foreign->translate(value.value_or("")))) {
        settings.push_back(std::move(setting));
      }
      continue;
    }
    Setting setting = find_flag(command, flag);
    if (value) {
      setting.words.push_back(*value);
    } else if (setting.option->is_switch()) {
      if (setting.words.empty()) setting.words = {"true"};
    } else {
      while (next != arguments.end() && !is_flag(*next) &&
             (setting.words.empty() || setting.option->is_list() ||
              setting.option->is_list_of_names())) {
        setting.words.push_back(*next++);
      }
    }
    if (setting.option->is_list()) setting.words = split_at_commas(setting);
    // Names add up over repeated flags.
    for (const Setting& earlier : settings) {
      if (earlier.option != setting.option || !setting.option->is_list_of_names()) continue;
      setting.words.insert(setting.words.begin(), earlier.words.begin(), earlier.words.end());
    }
    if (setting.option->is_list_of_names()) {
      std::erase_if(settings, [&](const Setting& s) { return s.option == setting.option; });
    }
    settings.push_back(std::move(setting));
  }
  return settings;
}

std::vector<std::string> take_operands(std::vector<std::string>& words) {
  std::vector<std::string> operands;
  std::vector<std::string> flags;
  size_t wanted = 0;  // Values that the last flag may still take.
  for (std::string& word : words) {
    if (is_flag(word)) {
      const FlagWord parts = cut_flag_word(word);
      const OptionSpec* option = find_option(parts.flag.substr(2));
      const bool is_whole = parts.value || parts.flag.starts_with("--no-") ||
                            (option != nullptr && option->is_switch());
      wanted = is_whole ? 0 : (option != nullptr && option->is_list() ? words.size() : 1);
    } else if (wanted == 0) {
      operands.push_back(std::move(word));
      continue;
    } else {
      --wanted;
    }
    flags.push_back(std::move(word));
  }
  words = std::move(flags);
  return operands;
}

}  // namespace coppice::app
