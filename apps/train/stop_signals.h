#pragma once

#include <string>

#include "dist/collectives/process_group.h"

namespace coppice::app {

// From now until the process ends, SIGINT, SIGTERM, SIGUSR1 and SIGUSR2 only ask for a stop, which
// agree_on_pause() then reports. A second SIGINT ends the process at once.
void catch_stop_signals();
// The first that this process has caught, or 0.
int stop_signal();

struct Pause {
  int signal = 0;  // If a rank has been asked to stop.
  bool is_checkpoint_due = false;
};

// A collective, for between two steps. Signals reach the ranks at different moments, or reach only
// one, so none acts on its own: all get the same answer here. It does not wait for a GPU.
Pause agree_on_pause(dist::ProcessGroup& group, bool is_checkpoint_due = false);

// Thrown by all ranks together, to leave the training loop.
struct Stop {
  int signal;
  bool is_in_mid_pruning = false;  // Then the last checkpoint is the one to go on from.
};

// agree_on_pause(), for a place where no checkpoint can be due. It throws the Stop.
void stop_if_asked(dist::ProcessGroup& group, bool is_in_mid_pruning = false);

}  // namespace coppice::app
