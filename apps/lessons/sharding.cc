// Lesson 5: each rank keeps only a slice of every layer. See docs/lessons/sharding.md.

#include "apps/lessons/solutions/sharding.h"

using namespace coppice;

namespace {

constexpr int kLayers = 8;
constexpr int kWidth = 256;
constexpr int kBatchSize = 16;
constexpr int kSteps = 3;

// A square layer, of whose rows this rank holds its share.
class ShardedLayer : public nn::Module {
 public:
  explicit ShardedLayer(dist::ProcessGroup& group)
      : group_(group),
        rows_(add_parameter("rows",
                            {{kWidth / group.size(), kWidth}, nn::Initializer::constant(0)})) {}

  Variable forward(const Variable& x) override { return lesson::sharded_linear(group_, x, rows_); }

  void take_rows_of(const Tensor& whole) const {
    rows_.value().copy_from(lesson::own_part(group_, whole));
  }

 private:
  dist::ProcessGroup& group_;
  nn::Parameter rows_;
};

void work(dist::ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  nn::Sequential model;
  std::vector<ShardedLayer*> layers(kLayers);
  for (ShardedLayer*& layer : layers) layer = &model.append<ShardedLayer>(group);
  model.initialize(runtime, 0);
  for (int i = 0; i < kLayers; ++i) {
    layers[i]->take_rows_of(lesson::noise(runtime, {kWidth, kWidth}, -1 - i, 1.0F / 16));
  }

  nn::Adam adam(model.parameters(), {.learning_rate = 1e-4});
  const Tensor whole_loss = Tensor::zeros(runtime, {});
  for (int step = 0; step < kSteps; ++step) {
    const Tensor x = lesson::own_part(group, lesson::noise(runtime, {kBatchSize, kWidth}, step));
    const Variable loss = mse_loss(model(x), x) / group.size();
    adam.zero_grad();
    loss.backward();
    adam.step();
    whole_loss.copy_from(loss.value());
  }
  group.all_reduce(whole_loss);

  if (group.rank() != 0) return;
  const Balance held = runtime.ledger().balance();
  std::cout << group.size() << ',' << held[Purpose::kParameters] << ',' << held[Purpose::kGradients]
            << ',' << held[Purpose::kOptimizer] << ',' << whole_loss.item() << '\n';
}

}  // namespace

int main() {
  std::cout << "ranks,parameters,gradients,optimizer,loss\n";
  return lesson::run([] {
    for (const int ranks : {1, 2, 4, 8}) lesson::on_ranks(ranks, {}, work);
  });
}
