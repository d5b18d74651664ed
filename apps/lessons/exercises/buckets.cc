// See docs/lessons/buckets.md. To grade it: ./bazelw test //apps/lessons:buckets_test

#include "apps/lessons/graders.h"

using namespace coppice;

// Return hooks, from Parameter::on_grad_ready(), that call start(i) once in every backward pass: as
// soon as all the gradients of bucket i are ready, and bucket i - 1 has been started. Each pass
// reaches every parameter, but in an order of its own.
std::vector<Hook> start_when_full(const lesson::Buckets& buckets,
                                  const std::function<void(int)>& start) {
  // Your answer goes here.
  return {};
}

int main() { return lesson::grade(lesson::check_buckets, start_when_full); }
