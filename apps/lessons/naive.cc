// Lesson 2: data parallelism in its plainest form. See docs/lessons/naive.md.

#include "apps/lessons/lesson.h"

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
    const auto first_weight = [](const Learner& each) {
      return each.model.parameters()[0].value();
    };
    return max(abs(Variable(first_weight(*this)) - first_weight(other))).item();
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
  const auto sum_with_weight = [&group](double weight) {
    return [&group, weight](const Tensor& gradient) {
      gradient.copy_from((Variable(gradient) * weight).value());
      group.all_reduce(gradient);
    };
  };

  for (int step = 1; step <= kSteps; ++step) {
    const Tensor own = lesson::batch_part(runtime, step, kBatchSize, kWidth, group.rank(), kRanks);
    alone.step(lesson::batch_part(runtime, step, kBatchSize, kWidth, 0, 1), leave);
    unsummed.step(own, leave);
    averaged.step(own, sum_with_weight(1.0 / kRanks));
    weighted.step(own, sum_with_weight(static_cast<double>(own.size(0)) / kBatchSize));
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
