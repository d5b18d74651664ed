#include "apps/run/changed_options.h"

#include <algorithm>
#include <array>
#include <functional>

#include "apps/cli/option_table.h"
#include "apps/cli/recipe.h"
#include "apps/cli/settings.h"
#include "apps/run/run_folder.h"
#include "base/text.h"

namespace coppice::app {
namespace {

// MPI's own sums have another order than the ring's. Two ranks have only one order.
bool is_summed_by_mpi(const Options& options) {
  return options.transport == Transport::kMpi && options.collectives != Collectives::kRing &&
         options.ranks > 2;
}

std::string last_part(const std::string& path) {
  const std::string bare = path.substr(0, path.find_last_not_of('/') + 1);
  return bare.substr(bare.rfind('/') + 1);
}

// A level's entries in --sparsities, --thresholds and --flops, or -1 where it has none.
std::array<double, 3> amount_at(int64_t level, const PruningOptions& options) {
  const int64_t place = options.place_in_list(level);
  const auto entry = [&](const std::vector<double>& list) {
    return place >= 0 && place < std::ssize(list) ? list[place] : -1;
  };
  return {entry(options.sparsities), entry(options.thresholds), entry(options.flops)};
}

bool regrows_level_0(const Options& run) { return run.regrow && run.command == Command::kTrain; }

// Whether the steps so far would have been the same in a level of another length.
bool can_change_epochs(const Options& before, int64_t level) {
  const Scheduler schedule = before.lr_scheduler;
  const bool ignores_the_end = before.has_step_schedule() || schedule == Scheduler::kMultiStep ||
                               schedule == Scheduler::kConstant ||
                               schedule == Scheduler::kExponentialLr;
  const bool changes_masks =
      (before.when == When::kGradual && before.sparsity > 0) || regrows_level_0(before);
  return ignores_the_end && level == 0 && !changes_masks && before.branch.empty() &&
         !before.model_ema && before.cycles == 1 && !before.approximates_sums();
}

bool has_moved(const OptionSpec& option, const RunOrigin& origin, const Options& now) {
  const auto is_its_digest = [&](const auto& input) {
    return input.first.substr(0, input.first.find('.')) == option.name;
  };
  return option.get(now) != OptionValue() && std::ranges::any_of(origin.inputs, is_its_digest);
}

bool keeps_bits(const OptionSpec& option, const Options& before, const Options& now) {
  const std::string_view name = option.name;
  const bool has_shards = now.shards.has_value();
  const bool was_on_cpu = !before.uses_gpus();
  // FSDP has no --shards, and a large job must go on with the ranks that it can get.
  if (name == "ranks" && now.uses_fsdp()) return true;
  if (name == "ranks" || name == "bucket-mb") return has_shards;
  if (name == "parallel") return !before.uses_fsdp() && !now.uses_fsdp();  // ZeRO-1 has DDP's bits.
  if (name == "devices") return !was_on_cpu && now.uses_gpus();
  const bool sums_alike = has_shards || is_summed_by_mpi(before) == is_summed_by_mpi(now);
  if (name == "transport") return !was_on_cpu || sums_alike;
  if (name == "collectives") return was_on_cpu ? sums_alike : has_shards || now.ranks == 1;
  if (name == "capture") {  // NCCL may plan its sums differently inside a graph.
    return was_on_cpu || has_shards || now.ranks == 1 || now.collectives == Collectives::kRing;
  }
  if (option.spares_level_0(!before.teacher.empty()) && before.levels == 0 &&
      before.sparsity == 0 && !regrows_level_0(before)) {
    return name != "sparsity";  // Nothing has used them.
  }
  if (name == "branch" || name == "like" || name == "masks-of") {  // Folders may move.
    return last_part(value_text(option.get(before))) == last_part(value_text(option.get(now)));
  }
  return option.is(kKeepsBits);
}

struct Changes {
  std::vector<std::string> accepted;
  std::vector<std::string> refused;
};

Changes sort_changes(const Options& before, const Options& now,
                     const std::function<bool(const OptionSpec&)>& is_allowed) {
  Changes changes;
  for (const OptionSpec& option : all_options()) {
    if (option.is(kNotInRecipe) || !option.applies_to(now) || option.get(before) == option.get(now))
      continue;
    const auto shown = [&](const Options& options) {
      const std::string text = recipe_value(option.get(options));
      return text.empty() ? "none" : text;
    };
    (is_allowed(option) ? changes.accepted : changes.refused)
        .push_back(fmt::format("--{} from {} to {}", option.name, shown(before), shown(now)));
  }
  return changes;
}

}  // namespace

Options options_of_recipe(const std::string& recipe, const Options& defaults) {
  Options options = defaults;
  options.command = Command::kTrain;
  options.levels = 0;
  for (const Setting& setting : parse_recipe(recipe, "the run's recipe", Command::kPrune)) {
    setting.apply(options);
    if (setting.option->name == "levels") options.command = Command::kPrune;
  }
  options.branch_level = RunFolder::level_named_by(options.branch);
  return options;
}

std::vector<std::string> check_changed_options(const RunOrigin& origin, const Position& at,
                                               const Options& now, const Options& defaults) {
  const Options before = options_of_recipe(origin.recipe, defaults);
  if (before.command == Command::kPrune && now.command != Command::kPrune) {
    refuse_fmt("{}: holds a run of 'prune'. Resume it with that command.", now.out);
  }
  if (now.levels < at.level) {
    refuse_fmt(
        "{}: has reached level {}, and these options end at level {}. Give more --levels or a "
        "higher sparsity, or --branch from an earlier level.",
        now.out, at.level, now.levels);
  }
  const auto is_allowed = [&](const OptionSpec& option) {
    const std::string_view name = option.name;
    if (name == "epochs") return now.epochs > at.epoch && can_change_epochs(before, at.level);
    if (name != "sparsities" && name != "thresholds" && name != "flops" && name != "rate-levels")
      return has_moved(option, origin, now) || keeps_bits(option, before, now);
    // Levels that have not begun may go anywhere.
    for (int64_t begun = 1; begun <= at.level; ++begun) {
      if (amount_at(begun, before) != amount_at(begun, now)) return false;
    }
    return true;
  };
  const auto [accepted, refused] = sort_changes(before, now, is_allowed);
  if (refused.empty()) return accepted;
  const bool needs_shards =
      before.ranks != now.ranks && !keeps_bits(*find_option("ranks"), before, now);
  const std::string or_branch = fmt::format(
      ", or go on from a finished level in a new folder, as in: prune --branch {}/levels/00",
      now.out);
  refuse_fmt(
      "{}: cannot resume with other options, which would change the result: {}. Leave them "
      "out{}.{}",
      now.out, join(refused, ", "), RunFolder(now.out).last_saved_level() >= 0 ? or_branch : "",
      needs_shards ? " Only a run begun with --shards keeps its bits on other ranks." : "");
}

bool adds_epochs(const RunOrigin& origin, const Options& now) {
  return now.epochs > options_of_recipe(origin.recipe, now).epochs;
}

void check_branched_options(const RunOrigin& parent, const Options& now, const Options& defaults) {
  const Options before = options_of_recipe(parent.recipe, defaults);
  const bool rewinds = now.keeps_rewind_point();
  const bool starts_afresh = now.when != When::kEnd;
  // Without the parent's rewind point, its first steps are trained again, with no pruning.
  if (rewinds && !starts_afresh && now.rewind_step != parent.rewind_step &&
      (!before.branch.empty() ||
       ((before.sparsity > 0 || regrows_level_0(before)) && now.rewind_step > 0))) {
    refuse_fmt(
        "--branch {}: that run has not kept step {} to rewind to, and its options cannot repeat "
        "it. Give another --between, or branch from a run that trained its own dense level 0.",
        now.branch, *now.rewind_step);
  }
  const auto is_allowed = [&](const OptionSpec& option) {
    const std::string_view name = option.name;
    if (option.spares_level_0(!before.teacher.empty()) || name == "branch" ||
        has_moved(option, parent, now) || keeps_bits(option, before, now)) {
      return true;
    }
    // A level that starts afresh would freeze the layers' first values, and not the trained ones.
    if (name == "freeze" && starts_afresh) {
      refuse_fmt("--freeze: a branch can change it only under --when end. Or give {} as --weights.",
                 now.branch);
    }
    return !rewinds && name != "model" && name != "small-stem" && name != "validation" &&
           name != "val-fraction";
  };
  const std::vector<std::string> refused = sort_changes(before, now, is_allowed).refused;
  if (refused.empty()) return;
  const char* otherwise =
      starts_afresh ? ", or give --between reinit" : ", or give a --between that does not rewind";
  refuse_fmt("--branch {}: cannot go on from it with {}. Leave that out{}.", now.branch,
             join(refused, ", "), rewinds ? otherwise : "");
}

}  // namespace coppice::app
