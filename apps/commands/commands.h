#pragma once

#include "apps/cli/command_line.h"
#include "apps/cli/options.h"
#include "apps/job/job.h"

// Each returns the exit status. It runs first in the user's process, which checks all that it can
// and starts the ranks, and then again in each rank.
namespace coppice::app {

// `train` too, which is level 0 alone.
int prune_command(const Invocation& invocation, Options options);
// Throws whatever InputError that would throw before it trains, and writes nothing.
void check_run(Options options, const Extensions& extensions);
// With --seeds, --controls or --methods: several runs, one after the other.
int experiment_command(const Invocation& invocation, const Options& options);
// All but the folder go to the new run.
int reproduce_command(const Invocation& invocation, std::vector<std::string> given_flags);
int report_command(const std::vector<std::string>& folders, const Options& options);
int export_command(const CommandLine& line, const Options& options, const Extensions& extensions);
// Runs `prune` or `train` as if these had been this process's arguments.
int run_again_with(const Invocation& invocation, Command command, std::vector<std::string> flags);
int eval_command(const Invocation& invocation, Options options);
int predict_command(const Invocation& invocation, const std::vector<std::string>& paths,
                    Options options);
int bench_step_command(const Invocation& invocation, Options options);
int bench_allreduce_command(const Invocation& invocation, Options options);
int bench_loader_command(const Invocation& invocation, Options options);
int pack_command(const Invocation& invocation, const std::vector<std::string>& paths,
                 Options options);
int doctor_command(const Invocation& invocation, const Options& options);
// It takes a folder and no options, and starts no ranks.
int status_command(const std::vector<std::string>& arguments, const std::string& program);

// It has torchrun's flags, and no Options.
int launch_command(const std::vector<std::string>& arguments, const std::string& program);

}  // namespace coppice::app
