#pragma once

#include <optional>
#include <string>

#include "dist/launch/membership.h"

// How each launcher tells a process its place.
namespace coppice::dist {

struct Placement {
  Membership member;     // The ranks and sizes, and rank 0's host if the launcher names it.
  std::string job_name;  // The same on all ranks of this job and on no other's, or empty.
};

// Launchers nest, as torchrun does under srun, and the innermost counts.
std::optional<Placement> read_placement();

// The scheduler's job that this process is part of, as a rank or not. Empty if there is none.
std::string allocation_name();

// Takes COPPICE_INTERFACE and COPPICE_LINK_TIMEOUT, where they are set.
void read_network_variables(Membership& member);

}  // namespace coppice::dist
