#pragma once

#include "apps/commands/job.h"

// Each returns the exit status. It runs first in the user's process, which checks all that it can
// and starts the ranks, and then again in each rank.
namespace coppice::app {

// `train` too, which is level 0 alone.
int prune_command(const Invocation& invocation, Options options);
int eval_command(const Invocation& invocation, Options options);
int bench_step_command(const Invocation& invocation, Options options);
int bench_allreduce_command(const Invocation& invocation, Options options);
int bench_loader_command(const Invocation& invocation, Options options);
int pack_command(const Invocation& invocation, Options options);
// Turns its operands, SRC and DST, into flags.
std::vector<std::string> pack_flags(std::vector<std::string> words);
int doctor_command(const Invocation& invocation, const Options& options);
// It takes a folder and no options, and starts no ranks.
int status_command(const std::vector<std::string>& arguments, const std::string& program);

}  // namespace coppice::app
