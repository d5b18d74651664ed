#pragma once

#include <string>

// How a process learns that its command has run before.
namespace coppice::dist {

// How often torchrun or supervise() has restarted this process, and Slurm has requeued its job.
int read_restart_count();

// A line that is the same in every attempt at this command, and in no other job. Empty where
// nothing would restart it.
std::string restart_identity();

}  // namespace coppice::dist
