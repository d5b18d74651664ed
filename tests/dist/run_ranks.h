#pragma once

#include <functional>

#include "dist/collectives/process_group.h"
#include "tensor/reference/reference.h"

namespace coppice::test {

// Calls `body` on a thread for each of `size` ranks, each with a Runtime and a ProcessGroup of its
// own, and returns when all have closed. An exception, or anything left in a ledger, fails the
// test.
void run_ranks(int size, const std::function<void(dist::ProcessGroup&)>& body,
               const dist::ProcessGroup::Options& options = {},
               const DeviceFactory& device = reference_device());

// The same, for a body that makes the group itself.
void run_members(std::vector<dist::Membership> members,
                 const std::function<void(Runtime&, const dist::Membership&)>& body,
                 const DeviceFactory& device = reference_device());

}  // namespace coppice::test
