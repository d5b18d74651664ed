#include "apps/job/job.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <variant>

#include "apps/api/version.h"
#include "apps/cli/command_line.h"
#include "apps/cli/console.h"
#include "apps/cli/option_table.h"
#include "apps/cli/settings.h"
#include "apps/train/devices.h"
#include "base/error.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/launch/supervisor.h"

namespace coppice::app {
namespace {

bool is_being_debugged() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "TracerPid:") continue;
  return status >> word && word != "0";
}

// torchrun counts restarts on each node apart, and a node that only followed another's failure, or
// is new, has counted none. If the ranks differ on whether this is a restart, it is.
bool differ_on_restart(dist::ProcessGroup& group, const dist::Membership& member) {
  if (member.launcher != dist::Launcher::kTorchrun &&
      member.launcher != dist::Launcher::kVariables) {
    return false;
  }
  const std::vector<std::string> views =
      group.all_gather_text("whether this is a restart", member.restart_count > 0 ? "yes" : "no");
  return std::ranges::count(views, views.front()) != std::ssize(views);
}

// A restart reads its options otherwise, from the run's recipe, so the process must begin again.
[[noreturn]] void begin_again_as_restart(std::vector<std::string> arguments) {
  setenv("TORCHELASTIC_RESTART_COUNT", "1", 1);
  std::vector<char*> words = {program_invocation_name};
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), words.data());
  fail_fmt("cannot begin again as a restart: {}", system_message(errno));
}

// Ranks that another launcher started may have been given different flags or recipes.
void require_same_options(dist::ProcessGroup& group, const Options& options) {
  std::string lines = fmt::format("Coppice {}\n{}\n", kVersion, spec_of(options.command).name);
  for (const OptionSpec& option : all_options()) {
    if (!option.applies_to(options) || option.is(kPerMachine | kPath)) continue;
    const std::string value = value_text(option.get(options));
    lines += fmt::format("--{} {}\n", option.name, value.empty() ? "not given" : value);
  }
  dist::require_same_on_all_ranks(group, "the options", lines);
}

void work_in_group(const Invocation& invocation, const Rank& rank,
                   const std::function<void(const Rank&)>& work) {
  try {
    require_same_options(rank.group, rank.options);
    dist::note_phase(rank.runtime, dist::Phase::kStarting);
    work(rank);
    dist::note_phase(rank.runtime, dist::Phase::kClosing);
    rank.group.close();
  } catch (const std::exception& error) {
    invocation.postmortem.record(error);  // Before the other ranks see this one leave.
    throw;
  }
}

}  // namespace

bool needs_launcher(const Options& options) {
  return *options.ranks > 1 || options.max_restarts > 0 ||
         (!options.out.empty() && !is_being_debugged());
}

int run_on_ranks(const Invocation& invocation, const Options& options,
                 const std::function<void(const Rank&)>& work,
                 const std::vector<std::string>& more_arguments) {
  const dist::WatchdogOptions limits{std::chrono::seconds(options.timeout),
                                     bytes_in(options.memory_limit)};
  if (invocation.is_first_process() && needs_launcher(options)) {
    std::vector<std::string> command = {"/proc/self/exe"};
    command.insert(command.end(), invocation.arguments.begin(), invocation.arguments.end());
    command.insert(command.end(), more_arguments.begin(), more_arguments.end());
    return dist::supervise(command, {.ranks = static_cast<int>(*options.ranks),
                                     .log_folder = options.out.empty() ? "" : options.out + "/logs",
                                     .max_restarts = static_cast<int>(options.max_restarts)});
  }
  dist::Membership membership = invocation.membership.value_or(dist::Membership());
  if (!options.interface.empty()) membership.interface = options.interface;
  membership.shared_folders = {options.out};
  Console console(membership.rank == 0 ? STDOUT_FILENO : -1);
  invocation.postmortem.start_watchdog(limits);
  Runtime runtime(device_for(options, membership));
  invocation.postmortem.watch(runtime);
  bool must_begin_again = false;
  {
    dist::note_phase(runtime, dist::Phase::kJoining);
    dist::ProcessGroup group(runtime, membership, group_options(options));
    must_begin_again = differ_on_restart(group, membership);
    if (!must_begin_again) work_in_group(invocation, {options, runtime, group, console}, work);
    group.close();
  }
  runtime.close();  // Throws unless the ledger is at zero.
  if (must_begin_again) begin_again_as_restart(invocation.arguments);
  return 0;
}

}  // namespace coppice::app
