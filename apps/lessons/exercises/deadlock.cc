// See docs/lessons/deadlock.md. To grade it: ./bazelw test //apps/lessons:deadlock_test

#include "apps/lessons/graders.h"

using namespace coppice;

// next() loads this rank's next batch, or returns false if there is none. Ranks have different
// numbers of them. step(has_batch) makes a collective, with zeros if it has no batch. Train on each
// batch as it is loaded, leave no rank waiting, and take no step that no rank needs.
void train_unevenly(dist::ProcessGroup& group, const std::function<bool()>& next,
                    const std::function<void(bool)>& step) {
  // Your answer goes here.
  while (next()) step(true);
}

int main() { return lesson::grade(lesson::check_deadlock, train_unevenly); }
