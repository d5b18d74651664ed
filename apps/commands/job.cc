#include "apps/commands/job.h"

#include <unistd.h>

#include "apps/trainer/devices.h"
#include "dist/launch/supervisor.h"

namespace coppice::app {

int run_on_ranks(const Invocation& invocation, const Options& options,
                 const std::function<void(const Rank&)>& work,
                 const std::vector<std::string>& more_arguments) {
  if (invocation.is_first_process() && *options.ranks > 1) {
    std::vector<std::string> command = {"/proc/self/exe"};
    command.insert(command.end(), invocation.arguments.begin(), invocation.arguments.end());
    command.insert(command.end(), more_arguments.begin(), more_arguments.end());
    return dist::supervise(command, static_cast<int>(*options.ranks));
  }
  const dist::Membership membership = invocation.membership.value_or(dist::Membership());
  Console console(membership.rank == 0 ? STDOUT_FILENO : -1);
  Runtime runtime(device_for(options, membership.local_rank));
  {
    dist::ProcessGroup group(runtime, membership, group_options(options));
    work({options, runtime, group, console});
    group.close();
  }
  runtime.close();  // Throws unless the ledger is at zero.
  return 0;
}

}  // namespace coppice::app
