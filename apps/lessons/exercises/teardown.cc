// See docs/lessons/teardown.md. To grade it: ./bazelw test //apps/lessons:teardown_test

#include "apps/lessons/graders.h"

using namespace coppice;

// Call end() on each of the job's six parts, none before a part that uses it. The process group and
// the runtime can fail as they end, which a destructor cannot report, so close() those first.
void end_job(lesson::Job& job) {
  // Your answer goes here.
}

int main() { return lesson::grade(lesson::check_teardown, end_job); }
