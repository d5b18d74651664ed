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
#include "apps/job/experiment_plan.h"
#include "apps/job/job.h"
#include "apps/job/method_recipes.h"
#include "apps/job/read_options.h"
#include "apps/job/resume.h"
#include "apps/job/shared_options.h"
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

std::vector<std::string> flags_of(const Options& options, const PlannedRun& run,
                                  const std::string& recipe) {
  std::vector<std::string> flags = flags_beside_recipe(options);
  flags.insert(flags.end(), run.flags.begin(), run.flags.end());
  flags.insert(flags.end(), {"--recipe=" + recipe, "--out=" + run.folder, "--resume"});
  if (!run.branch.empty()) flags.push_back("--branch=" + run.branch);
  if (!options.controls.empty()) flags.emplace_back("--controls=none");
  return flags;
}

int start(const Invocation& invocation, const Options& options, const PlannedRun& run,
          const std::string& recipe) {
  return run_again_with(invocation, options.command, flags_of(options, run, recipe));
}

// So that a mistake in the last method is not found only after the others have trained. One seed
// stands for all.
void check_runs(const Invocation& invocation, const Options& options,
                const std::vector<PlannedRun>& runs, bool is_new) {
  const Command command = options.command;
  std::vector<Options> checked;
  for (PlannedRun run : runs) {
    const bool has_begun = RunFolder(run.folder).holds_run();
    // The experiment's own dense level may be yet to come.
    if (!has_begun && options.branch.empty()) run.branch.clear();
    if (!has_begun && !run.branch.empty()) parent_of(run.branch);
    if (run.seed != runs[0].seed) continue;
    try {
      const CommandLine line = parse_command_line(
          command, flags_of(options, run, RunFolder(options.out).experiment_path()));
      check_run(checked.emplace_back(read_options(command, line, invocation.extensions)),
                invocation.extensions);
    } catch (const InputError& error) {
      if (run.method.empty() || run.method == kDenseMethod) throw;
      refuse_fmt("method {}: {}", run.method, error.what());
    }
  }
  if (!is_new) return;
  const std::vector<std::string> flags(invocation.arguments.begin() + 1,
                                       invocation.arguments.end());
  refuse_unused_flags(parse_command_line(command, flags).settings, checked);
}

// For a run that began alone. Its controls lie beside it, as a seed's do.
int add_controls_to_run(const Invocation& invocation, const Options& options) {
  const std::string ticket = std::filesystem::canonical(options.out);
  if (!options.seeds.empty() || !options.methods.empty()) {
    refuse_fmt(
        "--{0}: {1} holds a single run. Start the other {0} in another folder, and give 'report' "
        "both.",
        options.methods.empty() ? "seeds" : "methods", options.out);
  }
  std::vector<std::string> flags(invocation.arguments.begin() + 1, invocation.arguments.end());
  const auto is_flag = [](const std::string& word) { return word.starts_with('-'); };
  for (auto word = flags.begin(); word != flags.end();) {
    word = word->starts_with("--controls")
               ? flags.erase(word, std::find_if(word + 1, flags.end(), is_flag))
               : word + 1;
  }
  if (const int status = run_again_with(invocation, options.command, flags)) return status;

  std::vector<std::string> folders = {ticket};
  for (const PlannedRun& control : plan_controls(options, ticket, options.seed)) {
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
  const Options defaults = default_options(options.command, extensions);
  const bool is_shared = has_shared_options(options);
  const std::string recipe = is_shared ? shared_recipe_text(recorded) : recipe_text(recorded);
  std::string earlier;
  if (folder.holds_experiment()) {
    earlier = read_file(folder.experiment_path(), kMaxRecipeBytes);
    Options now = is_shared ? options_of_recipe(recipe, defaults) : recorded;
    now.command = options.command;
    now.out = options.out;
    check_changed_options({earlier}, {}, now, defaults);
  }
  replace_file(folder.experiment_path(), recipe);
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
        "--seeds, --controls and --methods start a job for each run, so they cannot run under a "
        "launcher. Use --ranks, or launch each run with its own --seed.");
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
  const bool is_shared = has_shared_options(given);
  if (is_new && !is_shared && (!given.weights.empty() || given.follows_torchvision)) {
    open_task(options, invocation.extensions);
  }
  const RunFolder folder = choose_folder(options, "experiment");
  options.out = folder.path();
  const FolderLock lock = claim_folder(folder, FolderUse::kExperiment, options.resume);
  if (!is_new) {
    keep_runs_of(options_of_recipe(read_file(folder.experiment_path(), kMaxRecipeBytes),
                                   default_options(options.command, invocation.extensions)),
                 options);
  }
  const std::vector<PlannedRun> runs = plan_runs(options);
  const std::string earlier_recipe = record(folder, options, invocation.extensions);

  Console console(STDOUT_FILENO);
  for (size_t i = 0; i < runs.size(); ++i) {
    int status = 0;
    try {
      if (i == 0 && is_shared) check_runs(invocation, options, runs, is_new);
      console.print(fmt::format("{}Run {} of {}{}", i > 0 ? "\n" : "", i + 1, runs.size(),
                                title_of(runs[i])));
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
  console.print('\n' + comparison_of(options.out, options.within));
  console.print(fmt::format("The report is {}/report.html", options.out));
  return 0;
}

}  // namespace coppice::app
