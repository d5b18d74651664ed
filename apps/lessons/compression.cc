// Lesson 9: sending two vectors in place of a matrix. See docs/lessons/compression.md.

#include "apps/lessons/solutions/compression.h"

using namespace coppice;

namespace {

constexpr int kRanks = 4;
constexpr int kWidth = 16;
constexpr int kBatchSize = 32;
constexpr int kSteps = 150;

enum class Sends { kEverything, kRankOne, kRankOneWithFeedback };

// Learns a linear map from noisy examples.
struct Learner {
  Learner(Runtime& runtime, Sends what)
      : sends(what),
        weight(Variable::leaf(Tensor::zeros(runtime, {kWidth, kWidth}))),
        memory{lesson::noise(runtime, {kWidth, 1}, -1), Tensor::zeros(runtime, {kWidth, kWidth})} {}

  void step(const Tensor& x, const Variable& y, const lesson::Average& average) {
    weight.zero_grad();
    mse_loss(linear(x, weight), y).backward();
    Tensor gradient = weight.grad();
    if (sends == Sends::kEverything) {
      average(gradient);
    } else {
      gradient = lesson::power_step(gradient, memory, average);
    }
    if (sends == Sends::kRankOne) memory.error.fill(0);
    weight.value().add_in_place((-0.3 * Variable(gradient)).value());
  }

  Sends sends;
  Variable weight;
  lesson::PowerMemory memory;
};

void work(dist::ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  const Tensor truth = lesson::noise(runtime, {kWidth, kWidth}, 0);
  const auto average = lesson::average_over(group);
  std::vector<Learner> learners = {{runtime, Sends::kEverything},
                                   {runtime, Sends::kRankOne},
                                   {runtime, Sends::kRankOneWithFeedback}};
  for (int step = 1; step <= kSteps; ++step) {
    const Tensor x = lesson::own_part(group, lesson::noise(runtime, {kBatchSize, kWidth}, step));
    const Tensor blur = lesson::noise(runtime, {kBatchSize, kWidth}, kSteps + step, 0.3F);
    for (Learner& each : learners)
      each.step(x, linear(x, truth) + lesson::own_part(group, blur), average);
    if (group.rank() != 0 || step % 5 != 0) continue;
    std::cout << step;
    for (const Learner& each : learners) std::cout << ',' << mse_loss(each.weight, truth).item();
    std::cout << '\n';
  }
}

}  // namespace

int main() {
  std::cout << "step,all 256 numbers,32 numbers,32 numbers with error feedback\n";
  return lesson::run([] { lesson::on_ranks(kRanks, {}, work); });
}
