#pragma once

#include <string>

#include "dist/collectives/process_group.h"
#include "dist/diagnostics/trace_summary.h"

namespace coppice::dist {

// Records what every rank does, for Perfetto (ui.perfetto.dev) or chrome://tracing:
//
//   JobTrace trace(group);
//   for (...) { trace.begin_step(); ...; trace.end_step(); }
//   std::cout << to_string(trace.finish("trace.json"));
//
// Make it before capturing a step. The group must outlive it, and its runtime's thread owns it.
class JobTrace {
 public:
  explicit JobTrace(ProcessGroup& group);

  // The summary covers these steps, apart from a first of several, which rebuilds the buckets.
  void begin_step();
  void end_step();

  // A collective. Ends the recording, and has rank 0 write the file, on its own clock. If the
  // path is empty on all ranks, there is only the summary.
  TraceSummary finish(const std::string& path);

 private:
  ProcessGroup::Link group_;
  int64_t steps_ = 0;
};

}  // namespace coppice::dist
