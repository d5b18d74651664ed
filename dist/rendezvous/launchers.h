#pragma once

#include <optional>
#include <string>

#include "dist/rendezvous/membership.h"

// What torchrun, mpirun, srun and the other launchers tell a process through its environment.

namespace coppice::dist {

// The ranks and sizes, the job's name, and rank 0's host if the launcher names it. Launchers nest,
// as torchrun does under srun, and the innermost counts. A process that is plainly one of several,
// but is not told its place, gets an InputError: each would otherwise run the whole job.
std::optional<Membership> read_placement();

// The name of a job whose launcher gives it none: that of the scheduler's job, if there is one.
std::string default_job_name();

// Takes COPPICE_INTERFACE and COPPICE_LINK_TIMEOUT, where they are set.
void read_network_variables(Membership& member);

// How often torchrun or supervise() has restarted this process, and Slurm has requeued its job.
int read_restart_count();

// The MAX of `coppice launch --nnodes MIN:MAX`. Nothing unless the job is elastic.
std::optional<int> read_max_nodes();

// A line that is the same in every attempt at this command, and in no other job. Empty where
// nothing would restart it.
std::string restart_identity();

}  // namespace coppice::dist
