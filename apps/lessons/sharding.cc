// Lesson 5: each rank keeps only a slice of every layer. See docs/lessons/sharding.md.

#include "apps/lessons/lesson.h"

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

  Variable forward(const Variable& x) override {
    const Variable y = linear(x.detach(), whole_weight());
    // Only the input is saved for backward. The whole weight is freed here, and gathered again.
    return record_op("sharded layer", y.value(), {x, rows_}, {x.value()}, [this](Backward& pass) {
      pass.set(0, matmul(pass.grad(), whole_weight()));
      const Variable own_term = matmul(transpose(pass.grad(), 0, 1), pass.saved(0));
      // Of the sum over the ranks, each needs only the rows that it will update.
      pass.set(1, group_.reduce_scatter(own_term.value().reshape({group_.size(), -1, kWidth})));
    });
  }

  void take_rows_of(const Tensor& whole) const {
    rows_.value().copy_from(whole.reshape({group_.size(), -1, kWidth}).select(0, group_.rank()));
  }

 private:
  Tensor whole_weight() const { return group_.all_gather(rows_.value()).reshape({kWidth, kWidth}); }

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
    const Tensor noise = lesson::batch_part(runtime, -1 - i, kWidth, kWidth, 0, 1);
    layers[i]->take_rows_of((Variable(noise) / std::sqrt(kWidth)).value());
  }

  nn::Adam adam(model.parameters(), {.learning_rate = 1e-4});
  const Tensor whole_loss = Tensor::zeros(runtime, {});
  for (int step = 0; step < kSteps; ++step) {
    const Tensor x =
        lesson::batch_part(runtime, step, kBatchSize, kWidth, group.rank(), group.size());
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
