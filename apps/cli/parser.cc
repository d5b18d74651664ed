#include "apps/cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/text.h"

namespace coppice::app {
namespace {

// CLI11 gives a flag with no value its default. After "--name=" it would take the next word, and it
// reads "[a]" as a list, so such words get an ending. Nobody types either of these.
constexpr const char* kNoValue = "\x01";
constexpr char kEnding = '\x02';

void remove_endings(std::vector<std::string>& words) {
  for (std::string& word : words) {
    if (word.ends_with(kEnding)) word.pop_back();
  }
}

void declare(CLI::App& app, const std::vector<Flag>& flags) {
  app.set_help_flag();
  for (const Flag& flag : flags) {
    const auto take = [&flag](CLI::results_t words) {
      std::erase(words, kNoValue);
      remove_endings(words);
      flag.take(words);
      return true;
    };
    const bool is_list = flag.values == Flag::Values::kMany;
    // With a least count of 0, the next flag is never taken for a value.
    app.add_option(flag.name, CLI::callback_t(take), flag.help)
        ->expected(0, is_list ? -1 : static_cast<int>(flag.values))
        ->allow_extra_args(is_list)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->default_str(kNoValue)
        ->trigger_on_parse()
        ->group(flag.heading)
        ->option_text(flag.value_name.empty() ? " " : flag.value_name);
  }
}

std::string normalized(std::string word) {
  if (word.ends_with(']')) word += kEnding;
  if (!word.starts_with("--"))
    return word.starts_with('-') && word.find('=') == 2 ? word.erase(2, 1) : word;
  const auto equals = std::ranges::find(word, '=');
  std::replace(word.begin(), equals, '_', '-');
  return equals == word.end() - 1 ? word + kEnding : word;
}

}  // namespace

std::vector<std::string> parse_flags(
    const std::vector<Flag>& flags, const std::vector<std::string>& words, Operands operands,
    const std::function<void(const std::string&)>& refuse_unknown) {
  if (words.empty()) return {};
  CLI::App app;
  declare(app, flags);
  app.allow_extras()->prefix_command(operands == Operands::kEndTheFlags);
  std::vector<std::string> reversed(words.size());
  std::ranges::transform(words, reversed.rbegin(), normalized);
  try {
    app.parse(reversed);
  } catch (const CLI::ParseError& error) {
    refuse_fmt("{}. --help lists the flags.", error.what());
  }
  std::vector<std::string> rest = app.remaining();
  remove_endings(rest);
  const auto mark = std::ranges::find(rest, "--");
  for (auto word = rest.begin(); word != mark; ++word) {
    if (word->size() > 1 && word->starts_with('-'))
      refuse_unknown(word->substr(0, word->find('=')));
    if (operands == Operands::kEndTheFlags) break;
  }
  if (mark != rest.end() && (operands == Operands::kAnywhere || mark == rest.begin()))
    rest.erase(mark);
  // Another program's arguments stay as they were typed.
  if (operands == Operands::kEndTheFlags) rest.assign(words.end() - std::ssize(rest), words.end());
  return rest;
}

std::string help_of(const std::vector<Flag>& flags) {
  CLI::App app;
  declare(app, flags);
  CLI::Formatter formatter;
  formatter.column_width(36);
  return formatter.make_groups(&app, CLI::AppFormatMode::Normal);
}

}  // namespace coppice::app
