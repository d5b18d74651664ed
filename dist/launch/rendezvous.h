#pragma once

#include <chrono>
#include <vector>

#include "base/descriptor.h"
#include "dist/launch/membership.h"

namespace coppice::dist {

// A connection to every other rank, indexed by rank. This rank's own entry is not open.
using Mesh = std::vector<Descriptor>;

// Connects every pair of ranks `mesh_count` times. All ranks call it together:
//
//   1. Each rank opens a port of its own, connects to rank 0 and tells it that port.
//   2. Once all have come, rank 0 sends everyone the list of ports.
//   3. Each rank connects to those below it, and accepts those above it.
//
// A connection that does not show the job's token is dropped, and a silent one delays nobody.
// Throws an Error that names the missing ranks after `timeout`.
std::vector<Mesh> rendezvous(const Membership& membership, int mesh_count,
                             std::chrono::milliseconds timeout, const Ledger& ledger);

}  // namespace coppice::dist
