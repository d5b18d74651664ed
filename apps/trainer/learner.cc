#include "apps/trainer/learner.h"

#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "autograd/random_state.h"
#include "nn/optim/adam.h"
#include "nn/optim/sgd.h"
#include "nn/prune/masks.h"

namespace coppice::app {
namespace {

std::unique_ptr<nn::Optimizer> make_optimizer(const Options& options, const nn::Module& model) {
  if (options.optimizer == "adam") {
    return std::make_unique<nn::Adam>(
        model.parameters(),
        nn::AdamOptions{.learning_rate = *options.lr, .weight_decay = options.weight_decay});
  }
  return std::make_unique<nn::Sgd>(model.parameters(),
                                   nn::SgdOptions{.learning_rate = *options.lr,
                                                  .momentum = options.momentum,
                                                  .nesterov = options.nesterov,
                                                  .weight_decay = options.weight_decay});
}

}  // namespace

Learner::Learner(const Rank& rank, std::unique_ptr<nn::Module> model, const nn::ModelSpec& spec)
    : rank_(rank),
      model_(std::move(model)),
      optimizer_(make_optimizer(rank.options, *model_)),
      tally_(rank.runtime),
      ddp_(*model_, rank.group) {
  // All that lasts is made here: a capture must see the masks, and the ledger must not grow.
  nn::attach_masks(*model_);
  rank.runtime.state<RandomState>().position(rank.runtime);
  if (rank.options.capture) {
    const int64_t rows = (rank.options.batch_size - 1) / rank.group.size() + 1;
    captures_.emplace(rank.runtime, Shape{rows, spec.channels, spec.height, spec.width});
  }
}

void Learner::step(const Shard& shard, double learning_rate, RandomKey key, int64_t first_place) {
  // These two change at every step, so they are set in tensors, outside what may be captured.
  optimizer_->set_learning_rate(learning_rate);
  RandomState& random = rank_.runtime.state<RandomState>();
  random.seek(rank_.runtime, key, first_place);
  ++steps_;
  if (!captures_) return compute(shard);
  captures_->run(shard, [&](const Shard& fixed) {
    random.restart_draws();
    compute(fixed);
  });
}

void Learner::compute(const Shard& shard) {
  const int64_t samples = shard.labels.size(0);
  optimizer_->zero_grad();
  Variable loss;
  // A rank with no samples still joins in the sums. It skips the model, unless it is captured: a
  // capture cannot ask the other ranks which parameters they used, so it runs the empty batch.
  if (samples > 0 || captures_) {
    const Autocast autocast(rank_.runtime, rank_.precision());
    const Variable logits = model_->forward(shard.images);
    const Variable losses = cross_entropy(logits, shard.labels, Reduction::kNone);
    tally_.add(logits, shard.labels, losses);
    loss = mean(losses);
  }
  ddp_.backward(loss, static_cast<double>(samples) / static_cast<double>(shard.global_size));
  optimizer_->step();
}

NamedTensors Learner::state() const {
  NamedTensors state = model_->state_dict();
  for (const auto& [name, tensor] : optimizer_->state_dict()) state["optimizer/" + name] = tensor;
  return state;
}

}  // namespace coppice::app
