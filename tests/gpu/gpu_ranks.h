#pragma once

#include <functional>

#include "dist/collectives/process_group.h"
#include "tests/cuda_stand_in/control.h"
#include "tests/support/support.h"

namespace coppice::test {

// Runs the current test again in a process for each of `size` ranks, where it calls `body` with a
// group on that rank's GPU. So a test calls this once. It fails if a rank does, or if one leaves
// anything in its ledger, or breaks a rule of the stand-in's.
void run_on_gpus(int size, const std::function<void(dist::ProcessGroup&)>& body,
                 const dist::ProcessGroup::Options& options = {});

// The same, for a body that makes its runtime and group itself.
void run_in_processes(int size, const std::function<void(const dist::Membership&)>& body);

}  // namespace coppice::test
