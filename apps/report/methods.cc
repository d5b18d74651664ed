#include "apps/report/methods.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "apps/cli/option_table.h"
#include "apps/report/pen.h"
#include "apps/run/json.h"
#include "base/text.h"

namespace coppice::app {
namespace {

using Facts = std::map<std::string, std::string>;

// What a method's short name tells already.
constexpr auto kInShortName =
    std::to_array<std::string_view>({"between", "branch", "criterion", "distill", "like",
                                     "masks-of", "pattern", "regrow", "scope", "when"});

constexpr std::string_view kOfTicket = "ticket's ";
constexpr std::string_view kOfParent = "parent's ";

bool is_about_pruning(std::string_view name) {
  return name.starts_with(kOfTicket) || name.starts_with(kOfParent) || has_trait(name, kPruning);
}

std::string shortened(const std::string& checksum) {
  const bool is_sha256 =
      checksum.size() == 64 && checksum.find_first_not_of("0123456789abcdef") == checksum.npos;
  return is_sha256 ? checksum.substr(0, 8) : checksum;
}

// An option that a run's version lacked behaved as its default does.
const Facts& default_facts() {
  static const Facts kDefaults = [] {
    JsonObject options;
    const Options defaults;
    for (const OptionSpec& option : all_options()) {
      if (option.is(kNotInRecipe) || !option.applies_to(defaults)) continue;
      options.set(std::string(option.name), option.get(defaults));
    }
    return json_texts(JsonObject().set("options", options).one_line());
  }();
  return kDefaults;
}

// The options that decide the result, apart from the seed. Each seed has its own parent and ticket.
Facts options_of(const RunRecord& run) {
  Facts facts = run.facts;
  if (!facts.empty()) facts.insert(default_facts().begin(), default_facts().end());
  Facts options;
  for (const auto& [fact, value] : facts) {
    if (!fact.starts_with("options.") || !changes_bits(fact) || value.empty()) continue;
    const std::string name = fact.substr(fact.find('.') + 1);
    if (name == "like" || name == "masks-of") {
      options[name] = "another run";
    } else if (name == "branch") {
      options[name] = fmt::to_string(run.copied_levels());
    } else if (const std::string file = run.fact("inputs." + name); !file.empty()) {
      // A file is its contents, wherever it lies.
      options[name] = fmt::format("{} {}", value.substr(value.rfind('/') + 1), shortened(file));
    } else if (name != "seed") {
      options[name] = value;
    }
  }
  return options;
}

// Which images were scored. An app's own checksum may be any text, or in an old run none.
void add_data(const RunRecord& run, Facts& identity) {
  const std::string checksum = run.fact("data.checksum");
  identity["data"] = checksum.empty() ? run.fact("data.description") : shortened(checksum);
  // Version 1 knew class folders by their files' names alone, which other images may share.
  if (run.fact("format") == "1" && run.fact("data.description").starts_with("class folders")) {
    identity["data"] += " in " + run.fact("options.data");
  }
  identity["test images"] = run.fact("data.test_images");
}

// If the other run is gone, the sparsity that it left must tell these apart.
void add_pruning_of_other(std::string_view whose, const Facts& other, const RunRecord& run,
                          int64_t level, Facts& identity) {
  for (const auto& [name, value] : options_of({.facts = other})) {
    if (has_trait(name, kPruning)) identity[fmt::format("{}{}", whose, name)] = value;
  }
  if (other.empty() && level >= 0 && level < std::ssize(run.levels)) {
    identity[fmt::format("{}last sparsity", whose)] = fmt::to_string(run.levels[level].sparsity);
  }
}

// A control's sparsities are its ticket's, and a late branch's first masks are its parent's.
Facts identity_of(const RunRecord& run) {
  Facts identity = options_of(run);
  add_data(run, identity);
  identity["name"] = run.name;
  for (const auto& [fact, digest] : run.facts) {
    if (fact.starts_with("inputs.program.")) identity["program"] = shortened(digest);
  }
  if (identity.contains("like") || identity.contains("masks-of")) {
    add_pruning_of_other(kOfTicket, run.ticket_facts, run, std::ssize(run.levels) - 1, identity);
  }
  if (run.first_own_level() > 0) {
    add_pruning_of_other(kOfParent, run.parent_facts, run, run.first_own_level() - 1, identity);
  }
  return identity;
}

// All that is random in a run: its seed, the level that it branched from, and its ticket's seed.
std::vector<std::string> draw_of(const RunRecord& run) {
  const int64_t copied = std::min(run.copied_levels(), std::ssize(run.levels));
  const auto ticket_seed = run.ticket_facts.find("options.seed");
  return {run.fact("options.seed"), copied > 0 ? run.levels[copied - 1].weights_sha256 : "",
          ticket_seed != run.ticket_facts.end()
              ? ticket_seed->second
              : run.fact("options.like") + run.fact("options.masks-of")};
}

// A copy of a run, or the same run made again, is no second seed. The furthest one counts.
Method method_of(std::vector<RunRecord> runs) {
  std::ranges::stable_sort(runs, std::greater(),
                           [](const RunRecord& run) { return run.levels.size(); });
  Method method;
  std::map<std::vector<std::string>, std::string> paths;
  for (RunRecord& run : runs) {
    const auto [first, is_new] = paths.emplace(draw_of(run), run.path);
    if (is_new) {
      method.runs.push_back(std::move(run));
    } else {
      method.repeats[run.path] = first->second;
    }
  }
  return method;
}

std::string short_name(const RunRecord& run) {
  const auto option = [&](const char* name) { return run.fact(fmt::format("options.{}", name)); };
  const bool has_one_level = run.fact("command") == "train" || option("levels") == "0";
  if (has_one_level && run.number("sparsity") == 0) {
    return run.levels.empty() || run.levels[0].sparsity == 0 ? "dense" : "pruned beforehand";
  }
  std::string name = option("criterion").empty() ? "magnitude" : option("criterion");
  if (!option("masks-of").empty()) {
    name = "same masks";
  } else if (!option("like").empty()) {
    name += " with the same counts";
  } else if (option("scope") == "layer" || option("scope") == "erk") {
    name += option("scope") == "erk" ? " by ERK" : " by layer";
  }
  if (option("pattern") == "channels") {
    name = "channels, " + name;
  } else if (!option("pattern").empty()) {
    name += ' ' + option("pattern");
  }
  const Facts endings = {{"reinit", ", reinitialised"},
                         {"lr-rewind", ", rate rewound"},
                         {"finetune", ", fine-tuned"},
                         {"init", ", at the start"},
                         {"gradual", ", gradual"}};
  std::string ending;
  for (const std::string& choice : {option("when"), option("between")}) {
    if (endings.contains(choice)) ending += endings.at(choice);
  }
  if (option("epochs") == "0") ending = ", one shot";
  name += ending.empty() ? ", rewound" : ending;
  if (!option("regrow").empty()) name += ", regrown by " + option("regrow");
  if (option("distill") == "true") name += ", distilled";
  if (run.first_own_level() > 0) name += fmt::format(", after level {}", run.first_own_level() - 1);
  return name;
}

// A name gives each fact that some rival does not share. For options of pruning the rivals are the
// methods that would otherwise look alike, and for the rest they are all methods. A name that was
// given stays as it is, unless another method has it too.
void name_methods(std::vector<Method>& methods) {
  struct Rivals {
    int64_t count = 0;
    std::map<Facts::value_type, int64_t> sharing;
  };
  Rivals all;
  std::map<std::string, Rivals> by_short_name;
  std::vector<Facts> identities;
  for (Method& method : methods) {
    const RunRecord& run = method.runs[0];
    method.name = run.name.empty() ? short_name(run) : run.name;
    identities.emplace_back(identity_of(run)).erase("name");
    for (Rivals* rivals : {&all, &by_short_name[method.name]}) {
      ++rivals->count;
      for (const auto& fact : identities.back()) ++rivals->sharing[fact];
    }
  }
  std::map<std::string, int> uses;
  for (size_t i = 0; i < methods.size(); ++i) {
    std::string& name = methods[i].name;
    const Rivals& alike = by_short_name[name];
    const bool is_given = !methods[i].runs[0].name.empty();
    for (const auto& fact : identities[i]) {
      const Rivals& rivals = is_given || is_about_pruning(fact.first) ? alike : all;
      if (!is_given && std::ranges::count(kInShortName, fact.first) > 0) continue;
      if (rivals.sharing.at(fact) < rivals.count) {
        name += fmt::format(", {} {}", fact.first, fact.second);
      }
    }
    if (const int use = ++uses[name]; use > 1) name += fmt::format(" ({})", use);
  }
}

// What --rename calls a method has no say in its colour.
void give_pens(std::vector<Method>& methods) {
  std::vector<std::string> names;
  names.reserve(methods.size());
  for (const Method& method : methods) {
    const std::string own = method.runs[0].fact("options.name");
    names.push_back(own.empty() ? short_name(method.runs[0]) : own);
  }
  const std::vector<size_t> pens = assign_pens(names);
  for (size_t i = 0; i < methods.size(); ++i) methods[i].pen = pens[i];
}

void mark_repeats_of_level_0(std::vector<Method>& methods) {
  std::set<std::set<std::string>> shown;
  for (const bool is_branch : {false, true}) {
    for (Method& method : methods) {
      if ((method.runs[0].copied_levels() > 0) != is_branch) continue;
      std::set<std::string> checksums;
      for (const RunRecord& run : method.runs) {
        if (!run.levels.empty()) checksums.insert(run.levels[0].weights_sha256);
      }
      method.repeats_level_0 = !shown.insert(checksums).second && is_branch;
    }
  }
}

}  // namespace

Spread Spread::of(const std::vector<double>& values) {
  Spread spread;
  double squares = 0;  // Welford's sum.
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    spread.least = spread.count == 0 ? value : std::min(spread.least, value);
    spread.most = spread.count == 0 ? value : std::max(spread.most, value);
    const double step = value - spread.mean;
    spread.mean += step / static_cast<double>(++spread.count);
    squares += step * (value - spread.mean);
  }
  if (spread.count > 1)
    spread.deviation = std::sqrt(squares / static_cast<double>(spread.count - 1));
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

Spread Method::score(int64_t level) const {
  return spread(level, [&](const RunRecord& run, int64_t) { return run.levels[level].metrics[0]; });
}

double Method::remaining(int64_t level) const {
  return 100 * (1 - spread(level, &LevelResult::sparsity).mean);
}

Spread Method::cost(int64_t level) const {
  return spread(
      level, [&](const RunRecord& run, int64_t) { return run.costs[level] / run.epoch_samples; });
}

bool Method::has_validation() const {
  return level_count() > 0 && spread(0, &LevelResult::validation_top1).least >= 0;
}

std::optional<int64_t> Method::sparsest_match(double within, std::optional<int64_t> first) const {
  const auto merit = [&](int64_t level) {
    const Spread figure =
        has_validation() ? spread(level, &LevelResult::validation_top1) : score(level);
    return figure.count == 0 ? NAN : (headline().higher_is_better ? figure.mean : -figure.mean);
  };
  const double unit = headline().is_percent ? 1 : std::abs(merit(0));
  // The files have six decimals, and a level that is exactly at the bound matches.
  const double bound = merit(0) - unit * (within / 100 + 1e-9);
  for (int64_t level = level_count() - 1; level > 0 && level >= first.value_or(first_level());
       --level) {
    if (merit(level) >= bound) return level;
  }
  return {};
}

std::vector<Method> group_by_method(std::vector<RunRecord> runs) {
  std::vector<std::vector<RunRecord>> groups;
  std::map<Facts, size_t> places;
  for (RunRecord& run : runs) {
    const auto [place, is_new] = places.emplace(identity_of(run), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(std::move(run));
  }
  std::vector<Method> methods;
  methods.reserve(groups.size());
  for (std::vector<RunRecord>& group : groups) methods.push_back(method_of(std::move(group)));
  name_methods(methods);
  give_pens(methods);
  mark_repeats_of_level_0(methods);
  return methods;
}

}  // namespace coppice::app
