#include "apps/commands/read_options.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "apps/commands/branch_flag.h"
#include "apps/commands/resume_flag.h"
#include "apps/commands/run_claim.h"
#include "apps/options/flags.h"
#include "apps/options/pruning_checks.h"
#include "apps/options/recipe.h"
#include "apps/options/torchvision_flags.h"
#include "apps/options/training_checks.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/devices.h"
#include "apps/trainer/full_sharding.h"
#include "apps/trainer/sharding.h"
#include "base/error.h"

namespace coppice::app {
namespace {

// Only what decides the figures: the run's devices and threads may not exist here.
std::vector<Setting> settings_of_run(const std::string& recipe, const std::string& data) {
  std::vector<Setting> settings = read_recipe(recipe, Command::kEval);
  const bool has_other_data =
      !data.empty() && std::ranges::none_of(settings, [&](const Setting& s) {
        std::error_code missing;
        return s.option->name == "data" && !s.words.empty() &&
               std::filesystem::equivalent(s.words[0], data, missing);
      });
  std::erase_if(settings, [&](const Setting& setting) {
    const std::string_view name = setting.option->name;
    return name == "devices" || name == "ranks" || name == "threads" || name == "transport" ||
           (has_other_data && (name == "eval-limit" || name == "val-fraction"));
  });
  return settings;
}

// `flags` are those of `prune`, and other commands pass over the ones that they lack.
void apply_defaults(const std::vector<std::string>& flags, Options& options) {
  std::vector<Setting> settings = parse_flags(Command::kPrune, flags);
  std::erase_if(settings, [&](const Setting& s) { return !s.option->applies_to(options.command); });
  apply_settings(settings, options);
}

int64_t levels_of_other_run(const Options& options) {
  const std::string& other = options.followed_run();
  if (other.empty()) return 0;
  const int64_t levels = RunFolder(other).last_saved_level();
  if (levels > 0) return levels;
  refuse_input(options.like.empty() ? "--masks-of " : "--like ", other,
               ": has no finished level after 0. Give the folder of one 'prune' run, or for one "
               "set of masks, --masks FILE.");
}

Options defaults_for(Command command, const std::vector<Setting>& flagged,
                     const Extensions& extensions) {
  Options options;
  options.command = command;
  std::vector<std::string> torchvisions = torchvision_defaults(flagged);
  if (!torchvisions.empty() && find_setting(flagged, "devices") == nullptr &&
      !survey_gpus().cards.empty()) {
    torchvisions.emplace_back("--devices=all");
  }
  apply_defaults(torchvisions, options);
  apply_defaults(extensions.defaults, options);
  return options;
}

}  // namespace

Options default_options(Command command, const Extensions& extensions) {
  return defaults_for(command, {}, extensions);
}

Options read_options(Command command, const std::vector<std::string>& flags,
                     const Extensions& extensions) {
  const bool is_run = command == Command::kPrune || command == Command::kTrain;
  std::vector<std::string> words = flags;
  const std::string resumed_folder = is_run ? take_resumed_folder(words) : "";
  const std::vector<Setting> flagged = parse_flags(command, words);
  Options given;
  apply_settings(flagged, given);
  if (is_run) resolve_resume(given, resumed_folder);

  Options options = defaults_for(command, flagged, extensions);
  const RunFolder folder(given.out);
  const bool continues = given.resume && folder.has_recipe();
  if (continues) {
    apply_settings(read_recipe(folder.recipe_path(), command), options);
  } else if (given.resume && folder.holds_experiment()) {
    apply_settings(read_recipe(folder.experiment_path(), command), options);
  } else if (!given.branch.empty()) {
    const bool gives_amount = given.has_list() || given.sparsity > 0 || !given.pattern.empty() ||
                              !given.recipe.empty() || find_setting(flagged, "rate") != nullptr;
    if (!inherit_options(given.branch, options) && !gives_amount) {
      refuse_input("--branch ", given.branch,
                   ": is the last level in its run's list. Say how much ",
                   "to prune next, with --sparsities or --rate.");
    }
  }
  // Our launcher has put --recipe into the run's own. By a restart, it may be the next run's.
  const bool is_settled = continues && std::getenv(kClaimedVariable) != nullptr;
  if (!given.recipe.empty() && !is_settled) {
    apply_settings(read_recipe(given.recipe, command), options);
  } else if (command == Command::kEval) {
    options.recipe = RunFolder::recipe_beside(given.weights);
    if (!options.recipe.empty())
      apply_settings(settings_of_run(options.recipe, given.data), options);
  }
  if (command == Command::kEval) {  // Those are what a run started from.
    options.weights.clear();
    options.masks.clear();
  }
  apply_settings(flagged, options);
  options.out = given.out;
  options.resume = given.resume;
  resolve_training(options, flagged);
  options.branch_level = RunFolder::level_named_by(options.branch);
  if (is_run) resolve_pruning(options, flagged, levels_of_other_run(options));

  if (command == Command::kPack || command == Command::kReport || command == Command::kExport) {
    return options;
  }
  if (command == Command::kDoctor) return options;  // It describes the machine before any refusal.
  require_launchers_ranks(given.ranks);
  // The run's threads suited the cores and the ranks that it had then.
  const bool inherits_threads = continues && !given.threads && given.recipe.empty();
  const auto most_threads = inherits_threads ? std::exchange(options.threads, {}) : std::nullopt;
  resolve_devices(options);
  if (most_threads) options.threads = std::min(options.threads, most_threads);
  check_full_sharding(options);
  check_sharding(options);
  if (options.batch_size_per_rank)
    options.batch_size = *options.batch_size_per_rank * *options.ranks;
  options.batch_size_per_rank.reset();
  if (command != Command::kPrune) options.levels = 0;
  return options;
}

Options with_absolute_paths(Options options, const Extensions& extensions) {
  const auto make_absolute = [](std::string& path) {
    if (!path.empty()) path = std::filesystem::absolute(path);
  };
  for (std::string* path : {&options.weights, &options.masks, &options.classes, &options.like,
                            &options.masks_of, &options.branch}) {
    make_absolute(*path);
  }
  if (!extensions.datasets.contains(options.data)) make_absolute(options.data);
  return options;
}

}  // namespace coppice::app
