#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "apps/commands/changed_options.h"
#include "apps/commands/claim_folder.h"
#include "apps/commands/commands.h"
#include "apps/commands/read_options.h"
#include "apps/commands/resume_flag.h"
#include "apps/commands/run_claim.h"
#include "apps/options/pruning_checks.h"
#include "apps/options/recipe.h"
#include "apps/report/report.h"
#include "apps/report/run_record.h"
#include "base/error.h"
#include "base/file.h"

namespace coppice::app {
namespace {

struct PlannedRun {
  std::string folder;
  std::vector<std::string> flags;
};

// The flags that experiment.toml does not carry, such as --max-restarts.
std::vector<std::string> flags_beside_recipe(const Options& options) {
  std::vector<std::string> flags;
  for (const OptionSpec& option : all_options()) {
    const OptionValue value = option.get(options);
    const bool is_set_per_run =
        option.name == "recipe" || option.name == "out" || option.name == "resume";
    if (option.is_in_recipe || !option.applies_to(options.command) ||
        value == option.get(Options()) || is_set_per_run) {
      continue;
    }
    const auto add = [&]<class T>(const T& given) {
      if constexpr (std::is_same_v<T, bool>) {
        flags.push_back(concat_text("--", option.name));
      } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
        flags.push_back(concat_text("--", option.name, '=', given));
      }
    };
    std::visit(add, value);
  }
  return flags;
}

// A control branches from its ticket's dense level, which it would only repeat.
std::vector<PlannedRun> plan_runs(const Options& options) {
  std::vector<int64_t> seeds(options.seeds.begin(), options.seeds.end());
  if (seeds.empty()) seeds.push_back(options.seed);
  std::vector<PlannedRun> runs;
  for (const int64_t seed : seeds) {
    const std::string ticket = concat_text(options.out, "/seed-", seed);
    const std::string seed_flag = concat_text("--seed=", seed);
    runs.push_back({ticket, {seed_flag}});
    for (const std::string& control : names_in(options.controls)) {
      PlannedRun run{concat_text(ticket, '-', control),
                     {seed_flag, "--branch=" + RunFolder(ticket).level_path(0),
                      concat_text("--levels=", options.levels),
                      options.when == "gradual" ? "--when=init" : "--when=" + options.when}};
      if (control == "reinit") {
        run.flags.insert(run.flags.end(), {"--masks-of=" + ticket, "--between=reinit"});
      } else {
        run.flags.insert(run.flags.end(), {"--like=" + ticket, "--criterion=random", "--rounds=1"});
      }
      runs.push_back(std::move(run));
    }
  }
  return runs;
}

// Returns the recipe that it replaces, or "".
std::string record(const RunFolder& folder, const Options& options, const Extensions& extensions) {
  const Options recorded = with_absolute_paths(options, extensions);
  std::string earlier;
  if (folder.holds_experiment()) {
    earlier = read_file(folder.experiment_path(), kMaxRecipeBytes);
    check_changed_options(earlier, 0, recorded, default_options(options.command, extensions));
  }
  replace_file(folder.experiment_path(), recipe_text(recorded));
  return earlier;
}

void take_back_record(const RunFolder& folder, const std::string& earlier) {
  if (!earlier.empty()) return replace_file(folder.experiment_path(), earlier);
  std::error_code error;
  if (runs_in(folder.path()).empty()) std::filesystem::remove(folder.experiment_path(), error);
}

}  // namespace

int run_again_with(const Invocation& invocation, Command command, std::vector<std::string> flags) {
  unsetenv(kClaimedVariable);  // That was the last run's folder.
  const Options options = read_options(command, flags, invocation.extensions);
  flags.emplace(flags.begin(), spec_of(command).name);
  const Invocation next{std::move(flags), invocation.extensions, invocation.postmortem};
  return options.is_experiment() ? experiment_command(next, options) : prune_command(next, options);
}

int experiment_command(const Invocation& invocation, const Options& given) {
  if (!invocation.is_first_process()) {
    refuse_input("--seeds and --controls start a job for each run, so they cannot run under a ",
                 "launcher. Use --ranks, or launch each run with its own --seed.");
  }
  if (!given.controls.empty() && given.levels == 0) {
    refuse_input("--controls: there is no pruned level to control. Give --levels 1 or more.");
  }
  Options options = given;
  if (options.out.empty()) options.out = RunFolder::fresh("experiment").path();
  const RunFolder folder(options.out);
  const FolderLock lock = claim_folder(folder, FolderUse::kExperiment, options.resume);
  const std::string earlier_recipe = record(folder, options, invocation.extensions);

  Console console(STDOUT_FILENO);
  const std::vector<PlannedRun> runs = plan_runs(options);
  for (size_t i = 0; i < runs.size(); ++i) {
    console.print(concat_text(i > 0 ? "\n" : "", "Run ", i + 1, " of ", runs.size()));
    std::vector<std::string> flags = flags_beside_recipe(options);
    flags.insert(flags.end(), runs[i].flags.begin(), runs[i].flags.end());
    flags.insert(flags.end(),
                 {"--recipe=" + folder.experiment_path(), "--out=" + runs[i].folder, "--resume"});
    if (!options.controls.empty()) flags.emplace_back("--controls=none");
    int status = 0;
    try {
      status = run_again_with(invocation, options.command, flags);
    } catch (const InputError&) {
      if (i == 0) take_back_record(folder, earlier_recipe);  // The options were never used.
      throw;
    }
    if (status != 0) {
      console.print("To go on with the whole experiment, run:\n  " + resume_command(options));
      return status;
    }
    write_own_report(options.out);
  }
  console.print('\n' + summary_of({options.out}, options.within));
  console.print(concat_text("The report is ", options.out, "/report.html"));
  return 0;
}

}  // namespace coppice::app
