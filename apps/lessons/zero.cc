// Lesson 8: each rank keeps the optimiser's state for only a slice. See docs/lessons/zero.md.

#include "apps/lessons/solutions/zero.h"

using namespace coppice;

namespace {

constexpr int kLayers = 8;
constexpr int kWidth = 256;
constexpr int kBatchSize = 16;
constexpr int kSteps = 3;

// All the layers' weights in one tensor, which is then easy to cut into equal slices.
struct Model : nn::Module {
  explicit Model(Runtime& runtime) {
    initialize(runtime, 0);
    weights.value().copy_from(lesson::noise(runtime, weights.shape(), 0, 1.0F / 16));
  }

  Variable forward(const Variable& x) override {
    Variable y = x;
    for (int i = 0; i < kLayers; ++i) y = tanh(linear(y, select(weights, 0, i)));
    return y;
  }

  nn::Parameter weights =
      add_parameter("weights", {{kLayers, kWidth, kWidth}, nn::Initializer::constant(0)});
};

// Adam, written out, for a tensor of any shape.
struct Adam {
  Adam(Runtime& runtime, const Shape& shape)
      : first(Tensor::zeros(runtime, shape, {.purpose = Purpose::kOptimizer})),
        second(first.clone(Purpose::kOptimizer)) {}

  void operator()(const Tensor& weights, const Variable& gradient) {
    ++steps;
    first.copy_from((0.9 * Variable(first) + 0.1 * gradient).value());
    second.copy_from((0.999 * Variable(second) + 0.001 * gradient * gradient).value());
    const Variable mean = Variable(first) / (1 - std::pow(0.9, steps));
    const Variable square = Variable(second) / (1 - std::pow(0.999, steps));
    weights.add_in_place((-1e-3 * mean / (sqrt(square) + 1e-6)).value());
  }

  Tensor first;
  Tensor second;
  int steps = 0;
};

// Returns the weights, and what the rank held.
std::pair<Tensor, Balance> train(dist::ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  Model model(runtime);
  const Tensor slices = model.weights.value().reshape({group.size(), -1});
  Adam adam(runtime, {slices.size(1)});
  for (int step = 1; step <= kSteps; ++step) {
    const Tensor x = lesson::own_part(group, lesson::noise(runtime, {kBatchSize, kWidth}, step));
    model.weights.zero_grad();
    (mse_loss(model(x), x) / group.size()).backward();
    lesson::zero_step(group, slices, model.weights.grad().reshape(slices.shape()), std::ref(adam));
  }
  return {model.weights.value().clone(), runtime.ledger().balance()};
}

void work(dist::ProcessGroup& group) {
  const auto [weights, held] = train(group);
  dist::ProcessGroup alone = group.split(group.rank());
  if (group.rank() != 0) return;
  std::cout << group.size() << ',' << held[Purpose::kParameters] << ',' << held[Purpose::kGradients]
            << ',' << held[Purpose::kOptimizer] << ','
            << lesson::distance(weights, train(alone).first) << '\n';
}

}  // namespace

int main() {
  std::cout << "ranks,parameters,gradients,optimizer,distance from one process\n";
  return lesson::run([] {
    for (const int ranks : {1, 2, 4, 8}) lesson::on_ranks(ranks, {}, work);
  });
}
