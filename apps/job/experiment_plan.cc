#include "apps/job/experiment_plan.h"

#include <algorithm>
#include <map>

#include "apps/cli/settings.h"
#include "apps/job/method_recipes.h"
#include "apps/job/shared_options.h"
#include "apps/run/run_folder.h"
#include "base/text.h"

namespace coppice::app {
namespace {

// Each once, and apart from the dense one.
std::vector<std::string> pruning_methods(const Options& options) {
  std::map<std::string, std::string> by_name = {{kDenseMethod, kDenseMethod}};
  std::vector<std::string> methods;
  for (const std::string& method : methods_in(options)) {
    if (method == "distill" && !options.teacher.empty()) {
      refuse_input(
          "--methods distill: under --teacher, every method distils. Leave it out, or move "
          "`teacher` to a method's file.");
    }
    const auto [first, is_new] = by_name.emplace(method_name(method), method);
    if (is_new) methods.push_back(method);
    if (first->second == method) continue;
    refuse_fmt("--methods: {} and {} have one name, which their folders take. Rename a file.",
               first->second, method);
  }
  return methods;
}

}  // namespace

std::vector<PlannedRun> plan_controls(const Options& options, const std::string& ticket,
                                      int64_t seed) {
  std::vector<PlannedRun> runs;
  for (const std::string& control : names_in(options.controls)) {
    // A control branches from its ticket's dense level, which it would only repeat.
    PlannedRun run{
        .folder = fmt::format("{}-{}", ticket, control),
        .seed = seed,
        .branch = RunFolder(ticket).level_path(0),
        .flags = {fmt::format("--seed={}", seed), fmt::format("--levels={}", options.levels),
                  options.when == When::kEnd ? "--when=end" : "--when=init", "--regrow=none"}};
    if (control == "reinit") {
      run.flags.insert(run.flags.end(), {"--masks-of=" + ticket, "--between=reinit"});
    } else {
      run.flags.insert(run.flags.end(), {"--like=" + ticket, "--criterion=random", "--rounds=1"});
    }
    if (!options.curve_name.empty()) {
      run.flags.push_back(fmt::format("--name={}, {} control", options.curve_name, control));
    }
    runs.push_back(std::move(run));
  }
  return runs;
}

void keep_runs_of(const Options& earlier, Options& options) {
  if (!options.seeds.empty()) {
    std::vector<double> seeds = earlier.seeds;
    if (seeds.empty()) seeds.push_back(static_cast<double>(earlier.seed));
    for (const double seed : options.seeds) {
      if (std::ranges::count(seeds, seed) == 0) seeds.push_back(seed);
    }
    options.seeds = seeds;
  }
  const std::vector<std::string> given = methods_in(options);
  std::vector<std::string> methods = methods_in(earlier);
  std::erase_if(methods, [&](const std::string& method) {
    return std::ranges::count(given, method_name(method), method_name) > 0;
  });
  methods.insert(methods.end(), given.begin(), given.end());
  options.methods = join(methods, ",");
}

std::vector<PlannedRun> plan_runs(const Options& options) {
  std::vector<int64_t> seeds(options.seeds.begin(), options.seeds.end());
  if (seeds.empty()) seeds.push_back(options.seed);
  const std::vector<std::string> methods = pruning_methods(options);
  std::vector<PlannedRun> runs;
  for (const int64_t seed : seeds) {
    const std::string folder = fmt::format("{}/seed-{}", options.out, seed);
    const auto add = [&](const std::string& ending, const std::string& method,
                         const std::string& branch) {
      runs.push_back({folder + ending, seed, method, branch, {fmt::format("--seed={}", seed)}});
      if (!method.empty()) runs.back().flags.push_back("--method=" + method);
    };
    std::string parent = options.branch;
    if (!parent.empty()) {
      parent.replace(parent.rfind(kEachSeed), kEachSeed.size(), fmt::format("/seed-{}", seed));
    }
    if (methods.empty() || parent.empty())
      add("", options.methods.empty() ? "" : kDenseMethod, parent);
    for (const std::string& method : methods) {
      const bool shares = parent.empty() && shares_dense_level(method, options);
      add('-' + method_name(method), method, shares ? RunFolder(folder).level_path(0) : parent);
    }
    std::ranges::move(plan_controls(options, folder, seed), std::back_inserter(runs));
  }
  return runs;
}

std::string title_of(const PlannedRun& run) {
  if (run.method.empty()) return "";
  const bool trains_again = run.branch.empty() && run.method != kDenseMethod;
  return fmt::format(": {}, seed {}{}", method_name(run.method), run.seed,
                     trains_again ? ", with a level 0 of its own" : "");
}

}  // namespace coppice::app
