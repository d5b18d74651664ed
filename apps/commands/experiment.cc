#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "apps/cli/command_line.h"
#include "apps/cli/console.h"
#include "apps/cli/option_table.h"
#include "apps/cli/options.h"
#include "apps/cli/recipe.h"
#include "apps/cli/settings.h"
#include "apps/commands/commands.h"
#include "apps/job/claim.h"
#include "apps/job/job.h"
#include "apps/job/read_options.h"
#include "apps/job/resume.h"
#include "apps/report/report.h"
#include "apps/report/run_record.h"
#include "apps/run/changed_options.h"
#include "apps/run/folder_lock.h"
#include "apps/run/run_folder.h"
#include "apps/tasks/tasks.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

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
    if (!option.is(kNotInRecipe) || !option.applies_to(options) || value == option.get(Options()) ||
        is_set_per_run) {
      continue;
    }
    flags.push_back(fmt::format("--{}={}", option.name, value_text(value)));
  }
  return flags;
}

// A control branches from its ticket's dense level, which it would only repeat.
void plan_controls(const Options& options, const std::string& ticket, int64_t seed,
                   std::vector<PlannedRun>& runs) {
  for (const std::string& control : names_in(options.controls)) {
    PlannedRun run{fmt::format("{}-{}", ticket, control),
                   {fmt::format("--seed={}", seed), "--branch=" + RunFolder(ticket).level_path(0),
                    fmt::format("--levels={}", options.levels),
                    options.when == When::kEnd ? "--when=end" : "--when=init", "--regrow=none"}};
    if (control == "reinit") {
      run.flags.insert(run.flags.end(), {"--masks-of=" + ticket, "--between=reinit"});
    } else {
      run.flags.insert(run.flags.end(), {"--like=" + ticket, "--criterion=random", "--rounds=1"});
    }
    runs.push_back(std::move(run));
  }
}

std::vector<PlannedRun> plan_runs(const Options& options) {
  std::vector<int64_t> seeds(options.seeds.begin(), options.seeds.end());
  if (seeds.empty()) seeds.push_back(options.seed);
  std::vector<PlannedRun> runs;
  for (const int64_t seed : seeds) {
    runs.push_back(
        {fmt::format("{}/seed-{}", options.out, seed), {fmt::format("--seed={}", seed)}});
    plan_controls(options, std::string(runs.back().folder), seed, runs);
  }
  return runs;
}

int start(const Invocation& invocation, const Options& options, const PlannedRun& run,
          const std::string& recipe) {
  std::vector<std::string> flags = flags_beside_recipe(options);
  flags.insert(flags.end(), run.flags.begin(), run.flags.end());
  flags.insert(flags.end(), {"--recipe=" + recipe, "--out=" + run.folder, "--resume"});
  if (!options.controls.empty()) flags.emplace_back("--controls=none");
  return run_again_with(invocation, options.command, flags);
}

// For a run that began alone. Its controls lie beside it, as a seed's do.
int add_controls_to_run(const Invocation& invocation, const Options& options) {
  const std::string ticket = std::filesystem::canonical(options.out);
  if (!options.seeds.empty()) {
    refuse_fmt(
        "--seeds: {} holds a single run. Start the other seeds in another folder, and give "
        "'report' both.",
        options.out);
  }
  std::vector<std::string> flags(invocation.arguments.begin() + 1, invocation.arguments.end());
  const auto is_flag = [](const std::string& word) { return word.starts_with('-'); };
  for (auto word = flags.begin(); word != flags.end();) {
    word = word->starts_with("--controls")
               ? flags.erase(word, std::find_if(word + 1, flags.end(), is_flag))
               : word + 1;
  }
  if (const int status = run_again_with(invocation, options.command, flags)) return status;

  std::vector<PlannedRun> controls;
  plan_controls(options, ticket, options.seed, controls);
  std::vector<std::string> folders = {ticket};
  for (const PlannedRun& control : controls) {
    if (const int status = start(invocation, options, control, RunFolder(ticket).recipe_path())) {
      return status;
    }
    folders.push_back(control.folder);
  }
  const std::string page = options.out + "/controls.html";
  write_report(folders, page, options.within);
  Console(STDOUT_FILENO)
      .print(fmt::format("\n{}\nThe report is {}", summary_of(folders, options.within), page));
  return 0;
}

// Returns the recipe that it replaces, or "".
std::string record(const RunFolder& folder, const Options& options, const Extensions& extensions) {
  const Options recorded = with_absolute_paths(options, extensions);
  std::string earlier;
  if (folder.holds_experiment()) {
    earlier = read_file(folder.experiment_path(), kMaxRecipeBytes);
    check_changed_options({earlier}, {}, recorded, default_options(options.command, extensions));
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
  const Options options =
      read_options(command, parse_command_line(command, flags), invocation.extensions);
  flags.emplace(flags.begin(), spec_of(command).name);
  const Invocation next{std::move(flags), invocation.extensions, invocation.postmortem};
  return options.is_experiment() ? experiment_command(next, options) : prune_command(next, options);
}

int experiment_command(const Invocation& invocation, const Options& given) {
  if (!invocation.is_first_process()) {
    refuse_input(
        "--seeds and --controls start a job for each run, so they cannot run under a launcher. Use "
        "--ranks, or launch each run with its own --seed.");
  }
  if (!given.controls.empty() && given.levels == 0) {
    refuse_input("--controls: there is no pruned level to control. Give --levels 1 or more.");
  }
  if (given.resume && RunFolder(given.out).holds_run()) {
    return add_controls_to_run(invocation, given);
  }
  Options options = given;
  // Each run takes its options from the experiment's recipe, which must so know what follows from
  // the weights, or from the command line being torchvision's.
  const bool is_new = !RunFolder(given.out).holds_experiment();
  if (is_new && (!given.weights.empty() || given.follows_torchvision)) {
    open_task(options, invocation.extensions);
  }
  const RunFolder folder = choose_folder(options, "experiment");
  options.out = folder.path();
  const FolderLock lock = claim_folder(folder, FolderUse::kExperiment, options.resume);
  const std::string earlier_recipe = record(folder, options, invocation.extensions);

  Console console(STDOUT_FILENO);
  const std::vector<PlannedRun> runs = plan_runs(options);
  for (size_t i = 0; i < runs.size(); ++i) {
    console.print(fmt::format("{}Run {} of {}", i > 0 ? "\n" : "", i + 1, runs.size()));
    int status = 0;
    try {
      status = start(invocation, options, runs[i], folder.experiment_path());
    } catch (const InputError&) {
      if (i == 0) take_back_record(folder, earlier_recipe);  // The options were never used.
      throw;
    }
    if (status != 0) {
      console.print("To go on with the whole experiment, run:\n  " + resume_command(options));
      return status;
    }
    if (const std::string now = lock.folder(); now != options.out) {
      fail_fmt("{}: the experiment's folder has moved. Go on with: {} --resume {}", options.out,
               spec_of(options.command).name, now);
    }
    write_own_report(options.out);
  }
  console.print('\n' + summary_of({options.out}, options.within));
  console.print(fmt::format("The report is {}/report.html", options.out));
  return 0;
}

}  // namespace coppice::app
