#include "apps/options/settings.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "apps/options/pruning_checks.h"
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

}  // namespace

const Setting* find_setting(const std::vector<Setting>& settings, std::string_view name) {
  const auto found =
      std::ranges::find(settings, name, [](const Setting& s) { return s.option->name; });
  return found == settings.end() ? nullptr : &*found;
}

std::string lower_case(std::string word) {
  for (char& letter : word) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return word;
}

void apply_settings(const std::vector<Setting>& settings, Options& options) {
  const auto given = [&](std::string_view name) { return find_setting(settings, name); };
  if (const Setting* global = given("batch-size")) {
    if (given("batch-size-per-rank") != nullptr) {
      refuse_fmt("{}: batch-size-per-rank is given too. Keep one of the two.", global->where);
    }
    options.batch_size_per_rank.reset();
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
    setting.option->set(options, setting.words, setting.where);
    options.chosen.insert(setting.option->name);
  }
  if (options.controls == "none") options.controls.clear();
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

}  // namespace coppice::app
