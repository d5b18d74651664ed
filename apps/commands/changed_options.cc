#include "apps/commands/changed_options.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>

#include "apps/options/recipe.h"
#include "base/split.h"
#include "base/text.h"

namespace coppice::app {
namespace {

using Values = std::map<std::string, std::string>;

// Of a recipe that recipe_text() wrote. An option that is not set has the value "".
Values values_in(const std::string& recipe) {
  Values values;
  for (const std::string& line : split(recipe, '\n')) {
    const size_t equals = line.find(" = ");
    if (equals != std::string::npos) values[line.substr(0, equals)] = line.substr(equals + 3);
  }
  return values;
}

// MPI's own sums have another order than the ring's. Two ranks have only one order.
bool is_summed_by_mpi(Values& values) {
  return values["transport"] == "\"mpi\"" && values["collectives"] != "\"ring\"" &&
         values["ranks"] != "1" && values["ranks"] != "2";
}

// Of a quoted path.
std::string last_part(const std::string& path) {
  const std::string bare = path.substr(0, path.find_last_not_of("/\"") + 1);
  return bare.substr(bare.rfind('/') + 1);
}

bool prunes_level_0(Values& values) {
  return !values["sparsity"].empty() && values["sparsity"] != "0";
}

// What decides how much a level removes: "sparsities 0.5", or "rate" if it is in no list.
std::string amount_at(int64_t level, Values& values) {
  const int64_t place = level - 1 - std::atoi(last_part(values["branch"]).c_str()) -
                        std::atoi(values["rate-levels"].c_str());
  for (const std::string name : {"sparsities", "thresholds"}) {
    std::string list = values[name];
    std::erase_if(list,
                  [](char letter) { return letter == '[' || letter == ']' || letter == ' '; });
    const std::vector<std::string> items = split(list, ',');
    if (!list.empty() && place >= 0 && place < std::ssize(items)) return name + ' ' + items[place];
  }
  return "rate";
}

// Whether the steps so far would have been the same in a level of another length.
bool can_change_epochs(Values& before, int64_t level) {
  const std::string& schedule = before["lr-scheduler"];
  const bool ignores_the_end = schedule.find("step") != schedule.npos ||
                               schedule == "\"constant\"" || schedule == "\"exponentiallr\"";
  const bool is_gradual = before["when"] == "\"gradual\"" && prunes_level_0(before);
  return ignores_the_end && level == 0 && !is_gradual && before["branch"].empty() &&
         before["model-ema"] != "true" && std::atoi(before["cycles"].c_str()) <= 1;
}

bool has_moved(std::string_view name, const RunOrigin& origin, Values& now) {
  const auto is_its_digest = [&](const auto& input) {
    return input.first.substr(0, input.first.find('.')) == name;
  };
  return !now[std::string(name)].empty() && std::ranges::any_of(origin.inputs, is_its_digest);
}

bool keeps_bits(std::string_view name, Values& before, Values& now) {
  if (name == "bare-weights") return before["bare-weights"].empty();  // See read_recipe().
  const bool has_shards = !now["shards"].empty();
  const bool was_on_cpu = before["devices"] == "\"cpu\"";
  // FSDP has no --shards, and a large job must go on with the ranks that it can get.
  if (name == "ranks" && now["parallel"] == "\"fsdp\"") return true;
  if (name == "ranks" || name == "bucket-mb") return has_shards;
  if (name == "devices") return !was_on_cpu && now["devices"] != "\"cpu\"";
  const bool sums_alike = has_shards || is_summed_by_mpi(before) == is_summed_by_mpi(now);
  if (name == "transport") return !was_on_cpu || sums_alike;
  if (name == "collectives") return was_on_cpu ? sums_alike : has_shards || now["ranks"] == "1";
  if (name == "capture") {  // NCCL may plan its sums differently inside a graph.
    return was_on_cpu || has_shards || now["ranks"] == "1" || now["collectives"] == "\"ring\"";
  }
  const std::string& old = before[std::string(name)];
  const std::string& value = now[std::string(name)];
  const bool has_no_levels = before["levels"].empty() || before["levels"] == "0";
  if (is_pruning_option(name) && has_no_levels && !prunes_level_0(before)) {
    return name != "sparsity";  // Nothing has used them.
  }
  if (name == "branch" || name == "like" || name == "masks-of") {  // Folders may move.
    return last_part(old) == last_part(value);
  }
  return never_changes_bits(name);
}

struct Changes {
  std::vector<std::string> accepted;
  std::vector<std::string> refused;
};

Changes sort_changes(Values before, Values now, const Options& defaults,
                     const std::function<bool(std::string_view name)>& is_allowed) {
  Values usual = values_in(recipe_text(defaults));
  Changes changes;
  for (const OptionSpec& option : all_options()) {
    const std::string name(option.name);
    // An option that the run's version lacked behaved as its default does.
    const std::string old = before[name].empty() && name != "levels" ? usual[name] : before[name];
    if (old == now[name]) continue;
    (is_allowed(name) ? changes.accepted : changes.refused)
        .push_back(fmt::format("--{} from {} to {}", name, old.empty() ? "none" : old,
                               now[name].empty() ? "none" : now[name]));
  }
  return changes;
}

}  // namespace

std::vector<std::string> check_changed_options(const RunOrigin& origin, const Position& at,
                                               const Options& options, const Options& defaults) {
  const int64_t level = at.level;
  Values before = values_in(origin.recipe);
  Values now = values_in(recipe_text(options));
  if (options.command != Command::kPrune && !before["levels"].empty()) {
    refuse_fmt("{}: holds a run of 'prune'. Resume it with that command.", options.out);
  }
  if (options.levels < level) {
    refuse_fmt(
        "{}: has reached level {}, and these options end at level {}. Give more --levels or a "
        "higher sparsity, or --branch from an earlier level.",
        options.out, level, options.levels);
  }
  const auto is_allowed = [&](std::string_view name) {
    if (name == "epochs") return options.epochs > at.epoch && can_change_epochs(before, level);
    if (name != "sparsities" && name != "thresholds" && name != "rate-levels") {
      return has_moved(name, origin, now) || keeps_bits(name, before, now);
    }
    // Levels that have not begun may go anywhere.
    for (int64_t begun = 1; begun <= level; ++begun) {
      if (amount_at(begun, before) != amount_at(begun, now)) return false;
    }
    return true;
  };
  const auto [accepted, refused] = sort_changes(before, now, defaults, is_allowed);
  if (refused.empty()) return accepted;
  const bool needs_shards = before["ranks"] != now["ranks"] && !keeps_bits("ranks", before, now);
  refuse_fmt(
      "{}: cannot resume with other options, which would change the result: {}. Leave them out, or "
      "go on from a finished level in a new folder, as in: prune --branch {}/levels/00.{}",
      options.out, join(refused, ", "), options.out,
      needs_shards ? " Only a run begun with --shards can change its ranks." : "");
}

bool adds_epochs(const RunOrigin& origin, const Options& options) {
  return options.epochs > std::atoll(values_in(origin.recipe)["epochs"].c_str());
}

void check_branched_options(const RunOrigin& parent, const Options& options,
                            const Options& defaults) {
  Values before = values_in(parent.recipe);
  Values now = values_in(recipe_text(options));
  const bool rewinds = options.keeps_rewind_point();
  // Without the parent's rewind point, the first steps are trained again: plainly, from its
  // options.
  if (rewinds && options.rewind_step != parent.rewind_step &&
      (!before["branch"].empty() || (prunes_level_0(before) && options.rewind_step > 0))) {
    refuse_fmt(
        "--branch {}: that run has not kept step {} to rewind to, and its options cannot repeat "
        "it. Give another --between, or branch from a run that trained its own dense level 0.",
        options.branch, *options.rewind_step);
  }
  const auto is_allowed = [&](std::string_view name) {
    if (is_pruning_option(name) || name == "branch" || has_moved(name, parent, now) ||
        keeps_bits(name, before, now))
      return true;
    return !rewinds && name != "model" && name != "small-stem" && name != "validation" &&
           name != "val-fraction";
  };
  const std::vector<std::string> refused = sort_changes(before, now, defaults, is_allowed).refused;
  if (refused.empty()) return;
  refuse_fmt("--branch {}: cannot go on from it with {}. Leave that out{}", options.branch,
             join(refused, ", "), rewinds ? ", or give a --between that does not rewind." : ".");
}

}  // namespace coppice::app
