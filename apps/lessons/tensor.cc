// Lesson 10: ranks share one layer's arithmetic. See docs/lessons/tensor.md.

#include "apps/lessons/solutions/tensor.h"

using namespace coppice;

namespace {

constexpr int kWidth = 64;
constexpr int kHidden = 256;
constexpr int kBatchSize = 16;
constexpr int kSteps = 20;

struct Outcome {
  Tensor output;
  int64_t weight_bytes = 0;
};

// Every rank sees the whole batch, and learns to repeat it through its own hidden units.
Outcome train(dist::ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  const auto own_weights = [&](const Shape& shape, int axis) {
    return Variable::leaf(
        lesson::own_part(group, lesson::noise(runtime, shape, -axis, 0.1F), axis).clone());
  };
  const Variable up = own_weights({kWidth, kHidden}, 1);
  const Variable down = own_weights({kHidden, kWidth}, 0);
  const Variable bias = Variable::leaf(Tensor::zeros(runtime, {kWidth}));
  Variable y;
  for (int step = 1; step <= kSteps; ++step) {
    const Tensor x = lesson::noise(runtime, {kBatchSize, kWidth}, step);
    y = lesson::split_mlp(group, x, up, down, bias);
    mse_loss(y, x).backward();
    // No gradient is summed: each weight has one owner, and all ranks find the same for the bias.
    for (const Variable& weight : {up, down, bias}) {
      weight.value().add_in_place((-0.5 * Variable(weight.grad())).value());
      weight.zero_grad();
    }
  }
  return {y.value(), up.value().bytes() + down.value().bytes() + bias.value().bytes()};
}

void work(dist::ProcessGroup& group) {
  const Outcome together = train(group);
  dist::ProcessGroup alone = group.split(group.rank());
  if (group.rank() != 0) return;
  std::cout << group.size() << ',' << together.weight_bytes << ','
            << lesson::distance(together.output, train(alone).output) << '\n';
}

}  // namespace

int main() {
  std::cout << "ranks,weights,distance from one process\n";
  return lesson::run([] {
    for (const int ranks : {1, 2, 4, 8}) lesson::on_ranks(ranks, {}, work);
  });
}
