#include "apps/app.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "apps/cli/command_line.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/job/read_options.h"
#include "apps/tasks/catalog.h"
#include "apps/version_text.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/system/exit_status.h"

namespace coppice {
namespace app {
namespace {

// `bazel run` starts a binary among its build files, but the user's paths mean the user's folder.
void enter_users_folder() {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  if (folder != nullptr && chdir(folder) != 0) {
    refuse_fmt("{}: cannot enter the working folder: {}", folder, system_message(errno));
  }
}

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

int dispatch(const Invocation& invocation, const std::string& program) {
  std::vector<std::string> flags = invocation.arguments;
  if (!flags.empty() && flags[0] == "help") {
    flags.erase(flags.begin());
    flags.emplace_back("--help");
  }
  if (flags.empty() || asks_for_help(flags[flags[0] == "bench" && flags.size() > 1 ? 1 : 0])) {
    const std::string help = program_help(program, invocation.extensions.task != nullptr);
    std::fputs(help.c_str(), flags.empty() ? stderr : stdout);
    return flags.empty() ? dist::kExitBadInput : 0;
  }
  if (flags[0] == "--version") {
    std::fputs(version_text().c_str(), stdout);
    return 0;
  }
  const Command command = take_command(flags);
  if (command == Command::kLaunch) return launch_command(flags, program);
  if (command == Command::kStatus) return status_command(flags, program);
  const Extensions& extensions = invocation.extensions;
  if (std::ranges::any_of(flags, asks_for_help)) {
    const Options defaults = default_options(command, extensions);
    std::fputs(command_help(program, defaults, model_names(extensions)).c_str(), stdout);
    return 0;
  }
  if (command == Command::kReproduce) return reproduce_command(invocation, flags);
  const CommandLine line = parse_command_line(command, flags);
  const std::vector<std::string>& paths = line.operands;
  const Options options = read_options(command, line, extensions);
  switch (command) {
    case Command::kPrune:
    case Command::kTrain:
      return options.is_experiment() ? experiment_command(invocation, options)
                                     : prune_command(invocation, options);
    case Command::kPack: return pack_command(invocation, paths, options);
    case Command::kReport: return report_command(paths, options);
    case Command::kExport: return export_command(line, options, extensions);
    case Command::kPredict: return predict_command(invocation, paths, options);
    case Command::kEval: return eval_command(invocation, options);
    case Command::kBenchStep: return bench_step_command(invocation, options);
    case Command::kBenchAllreduce: return bench_allreduce_command(invocation, options);
    case Command::kBenchLoader: return bench_loader_command(invocation, options);
    case Command::kReproduce:
    case Command::kLaunch:
    case Command::kStatus:
    case Command::kDoctor: break;
  }
  return doctor_command(invocation, options);
}

}  // namespace
}  // namespace app

int run_app(int argc, const char* const* argv, const Extensions& extensions) {
  // A closed terminal or pipe must not cost a run.
  std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  const std::string program = split(argv[0], '/').back();
  dist::Postmortem postmortem(program);
  try {
    app::enter_users_folder();
    app::Invocation invocation{
        .arguments = {argv + 1, argv + argc}, .extensions = extensions, .postmortem = postmortem};
    // A scheduler may have started a launcher or a look at a run, and neither is a rank.
    const auto is_command = [&](const char* name) { return invocation.arguments[0] == name; };
    if (argc > 1 &&
        std::ranges::none_of(std::array{"launch", "status", "report", "export"}, is_command)) {
      invocation.membership = dist::Membership::from_environment();
    }
    if (const auto& member = invocation.membership) {
      postmortem.become_rank(member->rank, member->size);
    }
    return postmortem.finish(app::dispatch(invocation, program));
  } catch (const std::exception& error) {
    return postmortem.report(error);
  }
}

}  // namespace coppice
