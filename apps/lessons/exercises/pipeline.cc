// See docs/lessons/pipeline.md. To grade it: ./bazelw test //apps/lessons:pipeline_test

#include "apps/lessons/graders.h"

using namespace coppice;

// Return the order of a stage's passes: an F for the next microbatch's forward, and a B for the
// backward of the oldest that waits. Be as fast as with all the forwards first, but never let stage
// s hold the activations of more than `stages` - s microbatches.
std::string schedule(int stage, int stages, int microbatches) {
  // Your answer goes here.
  return std::string(microbatches, 'F') + std::string(microbatches, 'B');
}

int main() { return lesson::grade(lesson::check_pipeline, schedule); }
