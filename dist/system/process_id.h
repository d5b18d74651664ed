#pragma once

#include <cstdint>
#include <string>

#include "dist/system/fixed_text.h"

namespace coppice::dist {

std::string host_name();
// The kernel's random name for this boot of this machine.
std::string boot_id();

enum class Liveness {
  kRunning,
  kStopped,  // By a signal or a debugger.
  kGone,
  kElsewhere,  // On another machine, in another container, or before a reboot.
};

// Tells a process from any other, even one that has its pid later.
struct ProcessId {
  // Of a process on this machine.
  static ProcessId of(int pid);

  Liveness liveness() const;

  int64_t pid = 0;
  int64_t start_tick = 0;  // Since the machine booted.
  FixedText<64> host;
  FixedText<64> pid_space;  // The boot and the namespace within which the pid means something.
};

}  // namespace coppice::dist
