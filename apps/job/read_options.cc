#include "apps/job/read_options.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "apps/cli/checks.h"
#include "apps/cli/option_table.h"
#include "apps/cli/recipe.h"
#include "apps/cli/settings.h"
#include "apps/cli/torchvision_flags.h"
#include "apps/job/claim.h"
#include "apps/job/method_recipes.h"
#include "apps/job/resume.h"
#include "apps/job/shared_options.h"
#include "apps/run/identity.h"
#include "apps/run/model_card.h"
#include "apps/run/run_folder.h"
#include "apps/run/weights.h"
#include "apps/run/weights_file.h"
#include "apps/tasks/recognition.h"
#include "apps/train/devices.h"
#include "apps/train/sharding.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/rendezvous/launchers.h"
#include "dist/system/environment.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

// Only what decides the figures: the run's devices and threads may not exist here.
std::vector<Setting> settings_of_run(const std::string& recipe, const std::string& data,
                                     const ModelCard& card) {
  std::vector<Setting> settings = read_recipe(recipe, Command::kEval);
  const bool has_other_data =
      !data.empty() && std::ranges::none_of(settings, [&](const Setting& s) {
        std::error_code missing;
        return s.option->name == "data" && !s.words.empty() &&
               std::filesystem::equivalent(s.words[0], data, missing);
      });
  std::erase_if(settings, [&](const Setting& setting) {
    const std::string_view name = setting.option->name;
    // A branch's recipe is not that of the levels that it copied.
    if (card.pruned && setting.option->is(kOnCard)) return true;
    return name == "devices" || name == "ranks" || name == "threads" || name == "transport" ||
           (has_other_data && (name == "eval-limit" || name == "val-fraction")) ||
           (has_other_data && name == "classes" && !card.class_names.empty());
  });
  return settings;
}

// `flags` are those of `prune`, and other commands pass over the ones that they lack.
void apply_defaults(const std::vector<std::string>& flags, Options& options) {
  std::vector<Setting> settings = parse_command_line(Command::kPrune, flags).settings;
  std::erase_if(settings, [&](const Setting& s) { return !s.option->applies_to(options.command); });
  apply_settings(settings, options);
}

int64_t levels_of_other_run(const Options& options) {
  const std::string& other = options.followed_run();
  if (other.empty()) return 0;
  const int64_t levels = RunFolder(other).last_saved_level();
  if (levels > 0) return levels;
  refuse_fmt(
      "{}{}: has no finished level after 0. Give the folder of one 'prune' run, or for one set of "
      "masks, --masks FILE.",
      options.like.empty() ? "--masks-of " : "--like ", other);
}

// That of the weights that the first pruning starts from.
double first_sparsity(const Options& options) {
  const bool asks = options.sparsity > 0 || !options.sparsities.empty();
  // These two have a say in each layer, whatever the whole has reached.
  if (!asks || !options.pattern.empty() || options.scope == Scope::kLayer) return 0;
  Runtime runtime(cpu_device());
  nn::SparseState state;
  std::error_code error;
  if (!options.branch.empty() && options.when == When::kEnd) {
    // Once a branch has begun, it needs only its own copy.
    std::string level = RunFolder(options.out).level_file(options.branch_level, "model");
    if (!options.resume || !std::filesystem::exists(level, error)) {
      level = options.branch + "/model.safetensors";
    }
    require_intact(level);
    state = open_pruned_weights(runtime, level);
  } else if (!options.masks.empty()) {
    state.masks = open_masks(runtime, options.masks);
  } else if (!options.weights.empty()) {
    state = (options.bare_weights ? open_weights : open_pruned_weights)(runtime, options.weights);
  }
  return sparsity_in(state, names_in(options.exclude));
}

Options defaults_for(Command command, const std::vector<Setting>& flagged,
                     const Extensions& extensions) {
  Options options;
  options.command = command;
  options.has_own_task = extensions.task != nullptr;
  options.follows_torchvision = !options.has_own_task && is_torchvision_line(flagged);
  if (options.follows_torchvision) {
    apply_defaults(torchvision_defaults(), options);
    if (find_setting(flagged, "devices") == nullptr && !survey_gpus().cards.empty()) {
      options.devices = "all";
    }
    options.chosen.clear();
  }
  apply_defaults(extensions.defaults, options);
  // The weights know these better than an app's defaults do.
  std::erase_if(options.chosen, [](std::string_view name) { return has_trait(name, kOnCard); });
  return options;
}

// "" unless the recipe is the one that a run wrote.
std::string run_of_recipe(const std::filesystem::path& recipe) {
  const RunFolder folder(std::filesystem::absolute(recipe).parent_path());
  return recipe.filename() == "recipe.toml" && folder.has_recipe() ? folder.path() : "";
}

// Applies the options of what is resumed or branched from. Returns the former's pruning.
std::optional<PruningOptions> take_earlier_options(const Options& given, Options& options) {
  const RunFolder folder(given.out);
  const bool is_experiment = folder.holds_experiment() && !folder.has_recipe();
  if (given.resume && (folder.has_recipe() || is_experiment)) {
    const std::vector<Setting> settings = read_recipe(
        is_experiment ? folder.experiment_path() : folder.recipe_path(), options.command);
    apply_settings_of_run(settings, options);
    if (!is_experiment) options.earlier_run = folder.path();
    PruningOptions resumed = options;
    if (find_setting(settings, "levels") == nullptr) resumed.levels = 0;
    return resumed;
  }
  if (!given.branch.empty() && !given.method.empty() &&
      find_setting(read_recipe(given.recipe, options.command), "branch") == nullptr) {
    inherit_training(given.branch, options);  // The parent is the experiment's own dense run.
  } else if (!given.branch.empty()) {
    const bool gives_amount = given.has_list() || given.sparsity > 0 ||
                              given.chosen.contains("pattern") || !given.recipe.empty() ||
                              given.chosen.contains("rate") || given.chosen.contains("when");
    const Options defaults = options;
    if (!inherit_options(given.branch, options) && !gives_amount) {
      refuse_fmt(
          "--branch {}: is the last level in its run's list. Say how much to prune next, with "
          "--sparsities, --flops or --rate.",
          given.branch);
    }
    if (!given.method.empty()) forget_method(defaults, options);
  } else if (!given.recipe.empty() && given.weights.empty() && given.data.empty() &&
             options.command != Command::kEval) {
    options.earlier_run = run_of_recipe(given.recipe);
  }
  return {};
}

// A parent's way from one trained level to the next does not bind levels that start afresh.
void settle_inherited_between(Options& options) {
  const bool is_inherited = options.chosen.insert("between").second;
  if (is_inherited && options.when != When::kEnd && options.between != Between::kReinit) {
    options.between = Between::kRewind;
  }
}

// Now, and not days later, when a node comes or goes.
void check_for_any_size(const Options& options, const Options& given) {
  if (!dist::read_max_nodes()) return;
  if (given.ranks) refuse_input("--ranks: an elastic job's size changes. Leave the flag out.");
  if (options.batch_size_per_rank) {
    refuse_input(
        "--batch-size-per-rank: the batch would change with the nodes. Give --batch-size.");
  }
  if (!is_restart()) require_shards_for_all_nodes(options);
}

void resolve_machine(Options& options, const Options& given, bool continues) {
  require_launchers_ranks(given.ranks);
  // The run's threads suited the cores and the ranks that it had then.
  const bool inherits_threads = continues && !given.threads && given.recipe.empty();
  const auto most_threads = inherits_threads ? std::exchange(options.threads, {}) : std::nullopt;
  resolve_devices(options);
  if (options.command == Command::kPrune || options.command == Command::kTrain) {
    check_for_any_size(options, given);
  }
  if (most_threads) options.threads = std::min(options.threads, most_threads);
  resolve_exchange(options);
  check_sharding(options);
  if (options.batch_size_per_rank) {
    options.batch_size = *options.batch_size_per_rank * *options.ranks;
  }
  options.batch_size_per_rank.reset();
}

}  // namespace

// The rest of the card waits for the data: see resolve_image_options().
void default_to_weights(Options& options, const Extensions& extensions) {
  const ModelCard card = card_of(options);
  const auto is_open = [&](const char* name) { return !options.chosen.contains(name); };
  if (is_open("model") && !card.model.empty()) options.model = card.model;
  if (is_open("model") && card.model.empty() && !extensions.task)
    recognize_model(options, extensions);
  if (is_open("small-stem") && card.model == options.model) options.small_stem = card.small_stem;
  if (!card.unsupported.empty() && (card.model.empty() || card.model == options.model)) {
    refuse_fmt(
        "{}: its config has {}, which {} here does not follow, so its outputs would not be the "
        "published model's. To start from its tensors all the same, give --bare-weights.",
        options.weights, card.unsupported, options.model);
  }
  if (is_open("mean") && !card.mean.empty()) options.mean.clear();
  if (is_open("std") && !card.std.empty()) options.std.clear();
  if (card.has_image_size()) {
    if (is_open("train-crop-size")) options.train_crop_size.reset();
    if (is_open("val-resize-size")) options.val_resize_size.reset();
    if (is_open("val-crop-size")) options.val_crop_size.reset();
  }
  if (is_open("squash") && card.has_image_size()) options.squash = card.squash;
  if (is_open("interpolation") && !card.interpolation.empty()) {
    Setting{find_option("interpolation"), {card.interpolation}, card.source + ": interpolation"}
        .apply(options);
  }
}

Options default_options(Command command, const Extensions& extensions) {
  return defaults_for(command, {}, extensions);
}

Options read_options(Command command, const CommandLine& line, const Extensions& extensions) {
  const bool is_run = command == Command::kPrune || command == Command::kTrain;
  const std::vector<Setting>& flagged = line.settings;
  if (extensions.task) {
    if (find_setting(flagged, "model") != nullptr) refuse_for_own_task("--model");
    if (spec_of(command).is_for_images()) refuse_for_own_task(spec_of(command).name);
  }
  Options given;
  apply_shared_settings(flagged, given);  // Whether there are methods is not known yet.
  given.weights = locate_weights(given.weights);
  if (is_run) resolve_resume(given, line.resumed_path);

  Options options = defaults_for(command, flagged, extensions);
  if (auto shared = read_shared_options(given, flagged, options)) return *shared;
  PruningHistory history{.resumed = take_earlier_options(given, options)};
  const bool had_between =
      !history.resumed && !given.branch.empty() && options.chosen.erase("between") > 0;
  const bool continues = history.resumed && !options.earlier_run.empty();
  // Our launcher has put --recipe into the run's own. By a restart, it may be the next run's.
  const bool is_settled = continues && std::getenv(kClaimedVariable) != nullptr;
  if (!given.method.empty() && !is_settled) {
    apply_method(given.method, read_recipe(given.recipe, command), options);
  } else if (!given.recipe.empty() && !is_settled) {
    const auto apply = run_of_recipe(given.recipe).empty() ? apply_settings : apply_settings_of_run;
    apply(read_recipe(given.recipe, command), options);
  } else if (const auto level = RunFolder::of_level_file(given.weights);
             level && command == Command::kEval) {
    options.recipe = level->first.recipe_path();
    apply_settings(settings_of_run(options.recipe, given.data, card_of(given)), options);
  }
  if (command == Command::kEval) {  // Those are what a run started from.
    options.weights.clear();
    options.masks.clear();
  }
  apply_settings(flagged, options);
  if (had_between) settle_inherited_between(options);
  options.out = given.out;
  options.resume = given.resume;
  options.named_checkpoint = given.named_checkpoint;
  options.weights = given.weights.empty() ? locate_weights(options.weights) : given.weights;
  options.masks = locate_weights(options.masks);
  options.teacher = locate_weights(options.teacher);
  if (!history.resumed && given.branch.empty() && !given.weights.empty()) {
    options.bare_weights = given.bare_weights;
  }
  // A file that is missing is reported with the data's faults, after those of the flags.
  if (!history.resumed && options.earlier_run.empty() && is_there(file_named_by(options.weights))) {
    default_to_weights(options, extensions);
  }
  if (options.epochs == 0 && command != Command::kPrune) {
    refuse_input("--epochs 0: is for 'prune', with trained weights. To score them, use 'eval'.");
  }
  resolve_training(options);
  options.branch_level = RunFolder::level_named_by(options.branch);
  if (is_run) {
    history.levels_of_other_run = levels_of_other_run(options);
    history.first_sparsity = first_sparsity(options);
    resolve_pruning(options, flagged, history);
  }
  // `doctor` describes the machine before any refusal.
  if (command == Command::kReport || command == Command::kExport || command == Command::kDoctor) {
    return options;
  }

  // With no launcher, train.py is one process. Our own --devices asks for one on each GPU.
  const bool lists_devices = std::ranges::count(line.typed, "--devices") > 0;
  if (options.follows_torchvision && !options.ranks && !(lists_devices && options.uses_gpus())) {
    options.ranks = 1;
  }
  if (command != Command::kPack) resolve_machine(options, given, continues);
  if (command != Command::kPrune) options.levels = 0;
  // A resumed run is held against its own options instead, and they fix what its flags mean.
  if (history.resumed) {
    options.follows_torchvision &= !continues;
    return options;
  }
  require_plain_batch_size(line.typed, flagged, options.ranks.value_or(1));
  refuse_idle_flags(options, flagged);
  return options;
}

void require_shards_for_all_nodes(const Options& options) {
  const std::optional<int> max_nodes = dist::read_max_nodes();
  if (!max_nodes || !options.shards) return;
  const int64_t most_ranks =
      *options.ranks + (*max_nodes - dist::number_variable("GROUP_WORLD_SIZE", 1, *max_nodes)) *
                           int64_t{dist::Membership::from_environment().value().local_size};
  if (*options.shards >= most_ranks) return;
  refuse_fmt(
      "--shards {}: {} nodes may have {} ranks, and each needs a shard. Give more --shards, or a "
      "lower maximum in --nnodes.",
      *options.shards, *max_nodes, most_ranks);
}

Options with_absolute_paths(Options options, const Extensions& extensions) {
  const auto make_absolute = [](std::string& path) {
    if (!path.empty()) path = std::filesystem::absolute(path);
  };
  for (std::string* path : {&options.weights, &options.masks, &options.classes, &options.like,
                            &options.masks_of, &options.branch, &options.teacher}) {
    make_absolute(*path);
  }
  std::vector<std::string> methods = methods_in(options);
  for (std::string& method : methods) {
    if (is_method_file(method)) make_absolute(method);
  }
  options.methods = join(methods, ",");
  // An app may know its data by a name.
  if (extensions.task ? is_there(options.data) : !extensions.datasets.contains(options.data)) {
    make_absolute(options.data);
  }
  return options;
}

}  // namespace coppice::app
