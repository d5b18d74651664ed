#pragma once

#include "apps/commands/job.h"

// Each returns the exit status. It runs first in the user's process, which checks all that it can
// and starts the ranks, and then again in each rank.
namespace coppice::app {

// `train` too, which is level 0 alone.
int prune_command(const Invocation& invocation, Options options);
// With --seeds or --controls: several of those, one after the other.
int experiment_command(const Invocation& invocation, const Options& options);
// `flags` go to the new run.
int reproduce_command(const Invocation& invocation, const std::vector<std::string>& folders,
                      const std::vector<std::string>& flags);
int report_command(const std::vector<std::string>& folders, const Options& options);
int export_command(const std::vector<std::string>& files, const Options& options);
// Runs `prune` or `train` as if these had been this process's arguments.
int run_again_with(const Invocation& invocation, Command command, std::vector<std::string> flags);
int eval_command(const Invocation& invocation, Options options);
int bench_step_command(const Invocation& invocation, Options options);
int bench_allreduce_command(const Invocation& invocation, Options options);
int bench_loader_command(const Invocation& invocation, Options options);
int pack_command(const Invocation& invocation, const std::vector<std::string>& paths,
                 Options options);
int doctor_command(const Invocation& invocation, const Options& options);
// It takes a folder and no options, and starts no ranks.
int status_command(const std::vector<std::string>& arguments, const std::string& program);

}  // namespace coppice::app
