// See docs/lessons/trace.md. To grade it: ./bazelw test //apps/lessons:trace_test

#include "apps/lessons/graders.h"

using namespace coppice;

// Given one rank's spans from a trace, in microseconds, return for how long it communicated while
// it did not compute. Spans come in any order, and those of one kind may nest or overlap.
int64_t exposed_time(const std::vector<Range>& communicating, const std::vector<Range>& computing) {
  // Your answer goes here.
  return 0;
}

int main() { return lesson::grade(lesson::check_trace, exposed_time); }
