#include "apps/report/methods.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "apps/options/option_table.h"
#include "base/text.h"

namespace coppice::app {
namespace {

using Facts = std::map<std::string, std::string>;

// What a method's short name tells already.
constexpr auto kInShortName = std::to_array<std::string_view>(
    {"between", "branch", "criterion", "like", "masks-of", "pattern", "scope", "when"});

constexpr std::string_view kOfTicket = "ticket's ";

bool is_about_pruning(std::string_view name) {
  return name.starts_with(kOfTicket) || is_pruning_option(name);
}

// The options that decide the result, apart from the seed. Each seed has its own parent and ticket.
Facts options_of(const RunRecord& run) {
  Facts options;
  for (const auto& [fact, value] : run.facts) {
    if (!fact.starts_with("options.") || !changes_bits(fact) || value.empty()) continue;
    const std::string name = fact.substr(fact.find('.') + 1);
    if (name == "like" || name == "masks-of") {
      options[name] = "another run";
    } else if (name != "seed") {
      options[name] = name == "branch" ? concat_text(run.copied_levels()) : value;
    }
  }
  return options;
}

// A control's sparsities are its ticket's. If that is gone, its own must tell controls apart.
Facts identity_of(const RunRecord& run) {
  Facts identity = options_of(run);
  identity["data"] = run.fact("data.checksum").substr(0, 8);
  if (!identity.contains("like") && !identity.contains("masks-of")) return identity;
  for (const auto& [name, value] : options_of({.facts = run.ticket_facts})) {
    if (is_pruning_option(name)) identity[concat_text(kOfTicket, name)] = value;
  }
  if (run.ticket_facts.empty() && !run.levels.empty()) {
    identity[concat_text(kOfTicket, "last sparsity")] = concat_text(run.levels.back().sparsity);
  }
  return identity;
}

std::string short_name(const RunRecord& run) {
  const auto option = [&](const char* name) { return run.fact(concat_text("options.", name)); };
  if (run.fact("command") == "train" && std::atof(option("sparsity").c_str()) == 0) return "dense";
  std::string name = option("criterion").empty() ? "magnitude" : option("criterion");
  if (!option("masks-of").empty()) {
    name = "same masks";
  } else if (!option("like").empty()) {
    name += " with the same counts";
  } else if (option("scope") == "layer" || option("scope") == "erk") {
    name += option("scope") == "erk" ? " by ERK" : " by layer";
  }
  if (!option("pattern").empty()) name += ' ' + option("pattern");
  const Facts endings = {{"reinit", ", reinitialised"},
                         {"lr-rewind", ", rate rewound"},
                         {"finetune", ", fine-tuned"},
                         {"init", ", at the start"},
                         {"gradual", ", gradual"}};
  std::string ending;
  for (const std::string& choice : {option("when"), option("between")}) {
    if (endings.contains(choice)) ending += endings.at(choice);
  }
  return name + (ending.empty() ? ", rewound" : ending);
}

// Options of pruning are named only between methods that would otherwise look alike.
std::string full_name(const Method& method, const std::vector<Method>& all) {
  std::string name = short_name(method.runs[0]);
  std::string details;
  for (const auto& [option, value] : identity_of(method.runs[0])) {
    if (std::ranges::count(kInShortName, option) > 0) continue;
    const auto differs = [&, &key = option, &own = value](const Method& other) {
      return (!is_about_pruning(key) || short_name(other.runs[0]) == name) &&
             identity_of(other.runs[0])[key] != own;
    };
    if (std::ranges::any_of(all, differs)) details += concat_text(", ", option, ' ', value);
  }
  return name + details;
}

}  // namespace

Spread Spread::of(const std::vector<double>& values) {
  Spread spread;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    spread.least = spread.count == 0 ? value : std::min(spread.least, value);
    spread.most = spread.count == 0 ? value : std::max(spread.most, value);
    spread.mean += (value - spread.mean) / static_cast<double>(++spread.count);
  }
  return spread;
}

int64_t Method::level_count() const {
  int64_t count = 0;
  for (const RunRecord& run : runs) count = std::max(count, std::ssize(run.levels));
  return count;
}

Spread Method::spread(int64_t level, const Figure& figure) const {
  std::vector<double> values;
  for (const RunRecord& run : runs) {
    if (level < std::ssize(run.levels)) values.push_back(figure(run, level));
  }
  return Spread::of(values);
}

Spread Method::spread(int64_t level, double LevelResult::* column) const {
  return spread(level, [&](const RunRecord& run, int64_t) { return run.levels[level].*column; });
}

double Method::remaining(int64_t level) const {
  return 100 * (1 - spread(level, &LevelResult::sparsity).mean);
}

bool Method::has_validation() const {
  return level_count() > 0 && spread(0, &LevelResult::validation_top1).least >= 0;
}

std::optional<int64_t> Method::sparsest_match(double within) const {
  const auto column = has_validation() ? &LevelResult::validation_top1 : &LevelResult::top1;
  // The files have six decimals, and a level that is exactly at the bound matches.
  const double bound = spread(0, column).mean - within / 100 - 1e-9;
  for (int64_t level = level_count() - 1; level > 0; --level) {
    if (spread(level, column).mean >= bound) return level;
  }
  return {};
}

std::vector<Method> group_by_method(std::vector<RunRecord> runs) {
  std::vector<Method> methods;
  std::map<Facts, size_t> places;
  for (RunRecord& run : runs) {
    const auto [place, is_new] = places.emplace(identity_of(run), methods.size());
    if (is_new) methods.emplace_back();
    methods[place->second].runs.push_back(std::move(run));
  }
  std::map<std::string, int> uses;
  for (Method& method : methods) {
    method.name = full_name(method, methods);
    if (const int use = ++uses[method.name]; use > 1) method.name += concat_text(" (", use, ')');
  }
  return methods;
}

}  // namespace coppice::app
