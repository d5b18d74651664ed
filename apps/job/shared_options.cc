#include "apps/job/shared_options.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "apps/cli/checks.h"
#include "apps/cli/option_table.h"
#include "apps/cli/recipe.h"
#include "apps/job/claim.h"
#include "apps/run/run_folder.h"
#include "apps/run/weights_file.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

// EXPERIMENT[/METHOD][/levels/NN] becomes EXPERIMENT/seed-*[-METHOD]/levels/NN. Else it is "".
std::string branch_of_each_seed(const std::string& branch) {
  if (branch.find(kEachSeed) != branch.npos) return branch;
  if (branch.empty() || RunFolder::of_level(branch)) return "";
  fs::path path = branch.substr(0, branch.find_last_not_of('/') + 1);
  std::string level = "00";
  if (path.parent_path().filename() == "levels") {
    level = path.filename();
    path = path.parent_path().parent_path();
  }
  std::string method;
  if (!RunFolder(path).holds_experiment() && !is_there(path)) {
    method = '-' + path.filename().native();
    path = path.parent_path();
  }
  if (!RunFolder(path).holds_experiment()) return "";
  return fmt::format("{}{}{}/levels/{:0>2}", path, kEachSeed, method, level);
}

// Those that the experiment in `branch` has runs of.
std::vector<double> seeds_of(const std::string& branch) {
  const size_t place = branch.rfind(kEachSeed);
  const std::string ending = split(branch.substr(place + kEachSeed.size()), '/')[0];
  std::vector<double> seeds;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(branch.substr(0, place), error)) {
    const std::string name = entry.path().filename();
    const int64_t seed = name.starts_with("seed-") ? std::atoll(&name[name.find('-') + 1]) : -1;
    if (name == fmt::format("seed-{}{}", seed, ending)) seeds.push_back(static_cast<double>(seed));
  }
  if (seeds.empty()) {
    refuse_fmt("--branch {}: there is no such run. Give EXPERIMENT[/METHOD]/levels/NN.", branch);
  }
  std::ranges::sort(seeds);
  return seeds;
}

// The last that any source has, or "".
std::string value_in(const std::vector<std::vector<Setting>>& sources, std::string_view name) {
  Options options;
  for (const std::vector<Setting>& settings : sources) {
    if (const Setting* setting = find_setting(settings, name)) setting->apply(options);
  }
  return value_text(find_option(std::string(name))->get(options));
}

}  // namespace

void apply_shared_settings(std::vector<Setting> settings, Options& options) {
  const auto flops = std::ranges::stable_partition(
      settings, [](const Setting& setting) { return setting.option->name != "flops"; });
  std::vector<double> earlier = std::exchange(options.flops, {});
  apply_settings({settings.begin(), flops.begin()}, options);
  options.flops = std::move(earlier);
  for (const Setting& setting : flops) {
    setting.apply(options);
    options.chosen.insert(setting.option->name);
  }
}

std::optional<Options> read_shared_options(const Options& given,
                                           const std::vector<Setting>& flagged, Options defaults) {
  const RunFolder folder(given.out);
  const bool is_one_run =
      std::getenv(kClaimedVariable) != nullptr || (given.resume && folder.has_recipe());
  if (defaults.command != Command::kPrune || is_one_run) return {};
  const bool resumes = given.resume && folder.holds_experiment();
  std::vector<std::vector<Setting>> sources;
  if (resumes) sources.push_back(read_recipe(folder.experiment_path(), Command::kPrune));
  if (!given.recipe.empty()) sources.push_back(read_recipe(given.recipe, Command::kPrune));
  if (!given.method.empty()) {
    if (given.branch.empty() && !value_in(sources, "branch").empty()) {
      refuse_fmt("--method: that experiment is a branch. Add --branch {}, with the seed for its *.",
                 shell_quoted(value_in(sources, "branch")));
    }
    if (!value_in(sources, "methods").empty() && !given.recipe.empty()) return {};
    refuse_input("--method: needs the --recipe of an experiment with methods. Give --methods.");
  }
  sources.push_back(flagged);
  const bool has_methods = !value_in(sources, "methods").empty();
  const std::string each_seed = branch_of_each_seed(value_in(sources, "branch"));
  if (!has_methods && each_seed.empty()) return {};
  if (resumes && has_methods && find_setting(sources[0], "methods") == nullptr) {
    refuse_fmt("--methods: {0} began without any. Give --branch {0}, and another --out.",
               given.out);
  }
  if (defaults.follows_torchvision) {
    refuse_input(
        "--data-path: brings torchvision's defaults, which an experiment with --methods or "
        "--branch cannot keep. Give --data, and the options that you want.");
  }

  Options options = std::move(defaults);
  options.chosen.clear();
  for (const std::vector<Setting>& settings : sources) {
    has_methods ? apply_shared_settings(settings, options) : apply_settings(settings, options);
  }
  options.out = given.out;
  options.resume = given.resume;
  options.weights = given.weights.empty() ? locate_weights(options.weights) : given.weights;
  options.teacher = locate_weights(options.teacher);
  if (!each_seed.empty()) options.branch.clear();
  check_experiment(options);
  if (!options.controls.empty()) {
    refuse_input("--controls: cannot go with --methods or --branch. Give --controls none.");
  }
  options.branch = each_seed;
  if (!each_seed.empty() && options.seeds.empty()) {
    options.seeds = options.chosen.contains("seed") ? std::vector{static_cast<double>(options.seed)}
                                                    : seeds_of(each_seed);
    options.chosen.insert("seeds");
  }
  return options;
}

std::string shared_recipe_text(const Options& options) {
  std::string text = fmt::format("format = {}\n", kRecipeFormat);
  for (const OptionSpec& option : all_options()) {
    // Beside weights, a recipe without this key may be taken for the first release's.
    const bool is_needed = option.name == "bare-weights" && options.chosen.contains("weights");
    if (option.is(kNotInRecipe) || (!options.chosen.contains(option.name) && !is_needed)) continue;
    if (option.name == "levels" && options.levels == Options::kLevelsOfList) continue;
    std::string value = recipe_value(option.get(options));
    // A parent may have one.
    if ((option.name == "pattern" || option.name == "freeze") && value.empty()) value = "\"none\"";
    if (!value.empty()) text += fmt::format("{} = {}\n", option.name, value);
  }
  return text;
}

}  // namespace coppice::app
