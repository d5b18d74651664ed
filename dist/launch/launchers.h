#pragma once

#include <optional>
#include <string>

#include "dist/launch/membership.h"

// How each launcher tells a process its place.
namespace coppice::dist {

// The ranks and sizes, the job's name, and rank 0's host if the launcher names it. Launchers nest,
// as torchrun does under srun, and the innermost counts. A process that is plainly one of several,
// but is not told its place, gets an InputError: each would otherwise run the whole job.
std::optional<Membership> read_placement();

// The name of a job whose launcher gives it none: that of the scheduler's job, if there is one.
std::string default_job_name();

// Takes COPPICE_INTERFACE and COPPICE_LINK_TIMEOUT, where they are set.
void read_network_variables(Membership& member);

}  // namespace coppice::dist
