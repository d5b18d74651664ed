#include "apps/cli/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/strings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

// What other trainers call our options.
constexpr std::pair<std::string_view, std::string_view> kUsualNames[] = {
    {"learning-rate", "lr"}, {"gpus", "devices"}, {"pretrained", "weights"}};

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string plain_number(double value) {
  const bool is_whole = value == static_cast<double>(static_cast<int64_t>(value));
  return is_whole ? std::to_string(static_cast<int64_t>(value)) : shortest_decimal(value);
}

template <class Number>
Number parse_number(const OptionSpec& spec, const std::string& word, const std::string& where) {
  Number number{};
  const char* end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data() + word.starts_with('+'), end, number);
  if (error == std::errc::invalid_argument || stop != end) {
    refuse_fmt("{}: '{}' is not {}", where, word,
               std::is_integral_v<Number> ? "a whole number. Write digits alone, such as 128."
                                          : "a number. Write one such as 0.1 or 1e-4.");
  }
  const auto size = static_cast<double>(number);
  if (error != std::errc() || !(size >= spec.least && size <= spec.most)) {
    refuse_fmt("{}: {} is out of range. Give a value from {} to {}.", where, word,
               plain_number(spec.least), plain_number(spec.most));
  }
  return number;
}

std::string parse_text(const OptionSpec& spec, const std::string& given, const std::string& where) {
  const bool has_choices = spec.field.choices != nullptr;
  std::string word = has_choices ? lower_case(given) : given;
  if (has_choices && std::ranges::count(split(spec.field.choices, '|'), word) == 0) {
    refuse_fmt("{}: '{}' is not allowed. Give one of {}.", where, given, spec.value_name());
  }
  if (word.empty() || word.find('\0') != std::string::npos) {
    refuse_fmt("{}: the value is empty or is not text. Give one, or leave the option out.", where);
  }
  return word;
}

OptionValue parse_value(const Setting& setting) {
  const auto& [option, words, where] = setting;
  if (words.empty()) refuse_fmt("{}: needs a value: {}", where, option->value_name());
  if (option->field.kind == Field::Kind::kList) {
    std::vector<double> numbers;
    numbers.reserve(words.size());
    for (const std::string& item : words)
      numbers.push_back(parse_number<double>(*option, item, where));
    return numbers;
  }
  if (words.size() > 1 && !option->is_list_of_names())
    refuse_fmt("{}: takes {}", where,
               option->field.kind == Field::Kind::kSwitch ? "no value" : "one value, not a list");
  const std::string word = join(words, ",");
  if (option->field.kind == Field::Kind::kWhole) return parse_number<int64_t>(*option, word, where);
  if (option->field.kind == Field::Kind::kNumber) return parse_number<double>(*option, word, where);
  if (option->field.kind == Field::Kind::kText) return parse_text(*option, word, where);
  if (word == "true" || word == "false") return word == "true";
  refuse_fmt("{}: '{}' is not allowed. Give true or false.", where, word);
}

// The setting that says how much each level removes, if there is one.
const Setting* amount_in(const std::vector<Setting>& settings) {
  const Setting* chosen = nullptr;
  for (const char* name : {"sparsity", "sparsities", "thresholds", "flops", "like", "masks-of"}) {
    const Setting* given = find_setting(settings, name);
    // Every recipe that a run writes has "sparsity = 0".
    const bool is_left_over = given != nullptr && !given->where.starts_with("--") &&
                              given->option->name == "sparsity" &&
                              given->words == std::vector<std::string>{"0"};
    if (given == nullptr || is_left_over) continue;
    if (chosen != nullptr) {
      refuse_fmt("{}: {} is given too. Keep one of the two.", given->where, chosen->option->name);
    }
    chosen = given;
  }
  return chosen;
}

// FLOPs are an amount of channels, and sparsities one of weights, whatever an earlier source
// pruned.
bool cuts_channels_after(const std::vector<Setting>& settings, const Options& options) {
  if (const Setting* pattern = find_setting(settings, "pattern")) {
    return pattern->words == std::vector<std::string>{"channels"};
  }
  const Setting* amount = amount_in(settings);
  if (amount == nullptr || amount->option->is(kPath)) return options.cuts_channels();
  return amount->option->name == "flops";
}

// There are several ways to say what each level removes. This forgets the way that an earlier
// source chose, if the settings name another.
void drop_earlier_amounts(const std::vector<Setting>& settings, Options& options) {
  const auto has = [&](const char* name) { return find_setting(settings, name) != nullptr; };
  const Setting* chosen = amount_in(settings);
  const bool cuts_channels = cuts_channels_after(settings, options);
  const bool changes_kind = cuts_channels != options.cuts_channels();
  if (changes_kind) {
    options.pattern = cuts_channels ? "channels" : "";
    if (!cuts_channels) options.round_to.reset();
    if (!options.chosen.contains("scope"))
      options.scope = cuts_channels ? Scope::kLayer : Scope::kGlobal;
  }
  const bool has_n_of_m =
      has("pattern") && !cuts_channels &&
      find_setting(settings, "pattern")->words != std::vector<std::string>{"none"};
  const bool wants_whole_pattern = has_n_of_m && !has("rate") && !has("levels") && !has("sparsity");
  if (chosen == nullptr && !has("rate") && !wants_whole_pattern && !changes_kind) return;

  options.sparsity = 0;
  options.sparsities.clear();
  options.thresholds.clear();
  options.flops.clear();
  options.rate_levels.reset();
  options.like.clear();
  options.masks_of.clear();
  if (chosen != nullptr || wants_whole_pattern) {
    options.levels = Options::kLevelsOfList;
  } else if (options.levels == Options::kLevelsOfList) {
    options.levels = PruningOptions().levels;
  }
}

}  // namespace

void Setting::apply(Options& options) const { option->field.set(options, parse_value(*this)); }

const Setting* find_setting(const std::vector<Setting>& settings, std::string_view name) {
  const auto found =
      std::ranges::find(settings, name, [](const Setting& s) { return s.option->name; });
  return found == settings.end() ? nullptr : &*found;
}

void apply_settings(const std::vector<Setting>& settings, Options& options) {
  const auto given = [&](std::string_view name) { return find_setting(settings, name); };
  // Whether either is given, of two ways to say one thing. It then replaces an earlier source's.
  const auto gives_one_of = [&](std::string_view name, std::string_view other) {
    if (given(name) != nullptr && given(other) != nullptr) {
      refuse_fmt("{}: {} is given too. Keep one of the two.", given(name)->where, other);
    }
    return given(name) != nullptr || given(other) != nullptr;
  };
  if (gives_one_of("batch-size", "batch-size-per-rank")) options.batch_size_per_rank.reset();
  if (gives_one_of("rewind-step", "rewind-epoch")) {
    options.rewind_step.reset();
    options.rewind_epoch.reset();
  }
  // An earlier source chose its ranks for its own devices, and its threads for its own ranks.
  if (given("ranks") != nullptr) options.threads.reset();
  if (const Setting* devices = given("devices");
      devices != nullptr && devices->words != std::vector{options.devices}) {
    options.ranks.reset();
  }
  if (given("seed") != nullptr && given("seeds") == nullptr) options.seeds.clear();
  drop_earlier_amounts(settings, options);
  for (const Setting& setting : settings) {
    if (options.has_own_task && setting.option->is(kImages)) refuse_for_own_task(setting.where);
    setting.apply(options);
    options.chosen.insert(setting.option->name);
  }
  if (options.controls == "none") options.controls.clear();
  if (options.pattern == "none") options.pattern.clear();
  if (options.freeze == "none") options.freeze.clear();
}

void apply_settings_of_run(const std::vector<Setting>& settings, Options& options) {
  apply_settings(settings, options);
  options.chosen.erase("scope");
}

std::string suggest(std::string_view given, const std::vector<std::string>& names,
                    std::string_view prefix) {
  const std::string word = lower_case(std::string(given));
  // A name that holds the word, or that the word holds, beats all but a slip of one letter.
  const auto distance = [&](const std::string& name) {
    const size_t edits = edit_distance(word, lower_case(name));
    const bool overlaps = std::min(name.size(), word.size()) >= 4 &&
                          (name.find(word) != name.npos || word.find(name) != word.npos);
    return std::pair(edits > 1 && !overlaps, edits);
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest == names.end()) return "";
  const auto [is_unlike, edits] = distance(*nearest);
  if (is_unlike && edits > (word.size() + 2) / 4) return "";
  return fmt::format(" Did you mean {}{}?", prefix, *nearest);
}

std::string suggest_option(std::string_view word, Command command, std::string_view prefix) {
  for (const auto& [theirs, ours] : kUsualNames) {
    if (edit_distance(lower_case(std::string(word)), theirs) <= theirs.size() / 4) word = ours;
  }
  std::vector<std::string> names;
  for (const OptionSpec& option : all_options()) {
    if (option.applies_to(command)) names.emplace_back(option.name);
  }
  const std::string guess = suggest(word, names, prefix);
  return guess.empty() ? " --help lists them." : guess;
}

int64_t bytes_in(const std::string& memory_limit) {
  if (memory_limit.empty()) return 0;
  double amount = 0;
  const char* end = memory_limit.data() + memory_limit.size();
  std::string unit;
  for (const char* letter = std::from_chars(memory_limit.data(), end, amount).ptr; letter != end;
       ++letter) {
    if (*letter != ' ') {
      unit += static_cast<char>(std::toupper(static_cast<unsigned char>(*letter)));
    }
  }
  // Powers of 1,024 however they are spelt, as in Slurm and Docker.
  for (const std::string prefix : {"K", "M", "G", "T"}) {
    amount *= 1024;
    const bool is_meant = unit == prefix || unit == prefix + "B" || unit == prefix + "IB";
    if (is_meant && amount >= 1 && amount < 1e18) return std::llround(amount);
  }
  refuse_fmt("--memory-limit: '{}' is not a size. Give one with a unit, such as 800M or 12G.",
             memory_limit);
}

std::vector<std::string> names_in(const std::string& list) {
  std::vector<std::string> names;
  for (std::string name : split(list, ',')) {
    std::erase(name, ' ');
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

std::string value_text(const OptionValue& value) {
  const auto text_of = []<class T>(const T& given) -> std::string {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return "";
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      return fmt::to_string(fmt::join(given, " "));
    } else {
      return fmt::to_string(given);
    }
  };
  return std::visit(text_of, value);
}

void refuse_for_own_task(std::string_view what) {
  refuse_fmt(
      "{}: is for image classification, and this app has a task of its own. --help lists what "
      "applies.",
      what);
}

}  // namespace coppice::app
