// Lesson 2: data parallelism in its plainest form. See docs/lessons/naive.md.

#include "apps/lessons/solutions/naive.h"

using namespace coppice;

namespace {

constexpr int kRanks = 4;
constexpr int kWidth = 16;
constexpr int kBatchSize = 30;  // Four ranks take 8, 8, 7 and 7.
constexpr int kSteps = 40;

struct Learner {
  explicit Learner(Runtime& runtime)
      : model(runtime, 2, kWidth), sgd(model.parameters(), {.learning_rate = 0.5}) {}

  // Learns to repeat its input. `combine` is given each gradient between backward and the update.
  void step(const Tensor& rows, const std::function<void(const Tensor&)>& combine) {
    sgd.zero_grad();
    mse_loss(model(rows), rows).backward();
    for (const nn::Parameter& parameter : model.parameters()) combine(parameter.grad());
    sgd.step();
  }

  double distance_to(const Learner& other) const {
    return lesson::distance(model.parameters()[0].value(), other.model.parameters()[0].value());
  }

  lesson::Network model;
  nn::Sgd sgd;
};

void work(dist::ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  Learner alone(runtime);  // One process on the whole batch: what the others should equal.
  Learner unsummed(runtime);
  Learner averaged(runtime);
  Learner weighted(runtime);
  const auto leave = [](const Tensor&) {};
  const auto average = lesson::average_over(group);

  for (int step = 1; step <= kSteps; ++step) {
    const Tensor batch = lesson::noise(runtime, {kBatchSize, kWidth}, step);
    const Tensor own = lesson::own_part(group, batch);
    alone.step(batch, leave);
    unsummed.step(own, leave);
    averaged.step(own, average);
    weighted.step(own, [&](const Tensor& gradient) {
      lesson::combine_gradient(group, gradient, own.size(0));
    });
    if (group.rank() != 0) continue;
    std::cout << step << ',' << unsummed.distance_to(alone) << ',' << averaged.distance_to(alone)
              << ',' << weighted.distance_to(alone) << '\n';
  }
}

}  // namespace

int main() {
  std::cout << "step,no all-reduce,mean over ranks,weighted by samples\n";
  return lesson::run([] { lesson::on_ranks(kRanks, {}, work); });
}
