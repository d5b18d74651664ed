#pragma once

#include <csignal>
#include <cstdint>

#include "dist/diagnostics/rank_state.h"

namespace coppice::dist {

// The signal that asks a thread for its stack.
inline int stack_signal() { return SIGRTMIN + 4; }

// For a signal handler: adds the stack of the code that it interrupted. It allocates nothing.
// Stacks that answered another `request` are dropped first.
void capture_stack(RankState& state, StackReason reason, int64_t request);

// For the handler of stack_signal().
void answer_stack_request(RankState& state, const siginfo_t& info);
StackReason reason_for_request(const siginfo_t& info);

// Asks every thread of a rank on this machine to record its stack, and returns how many it asked.
// A sleep that ignores EINTR is cut short by this, so it is only for a rank that is about to fail.
int request_stacks(const ProcessId& process, StackReason reason);

}  // namespace coppice::dist
