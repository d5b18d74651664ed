#pragma once

#include <string>
#include <vector>

namespace coppice::dist {

// Runs `command`, a program and its arguments, as `ranks` processes on this machine, and returns
// the job's exit status once all have ended. Each finds its place with
// Membership::from_environment(), and should end with exit_status_for() any error that it catches.
//
//   every rank succeeds      0
//   a rank fails             1, or its own 2 (bad input), or 128 + the signal that killed it
//   SIGINT or SIGTERM        128 + that signal
//
// Unless all succeed, one line on stderr gives the cause. The other ranks are ended within two
// seconds, or six while the only failures are of ranks that lost a peer. No rank outlives this
// process, even if it is killed. A closed terminal or a broken pipe ends neither the launcher nor a
// rank.
//
// It waits for signals, so call it before any thread starts: before making a Runtime.
int supervise(const std::vector<std::string>& command, int ranks);

}  // namespace coppice::dist
