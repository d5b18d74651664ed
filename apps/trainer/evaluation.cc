#include "apps/trainer/evaluation.h"

#include "autograd/modes.h"
#include "autograd/ops/loss.h"

namespace coppice::app {

Scores evaluate(const Rank& rank, nn::Module& model, data::Loader& loader,
                const BatchObserver& observe) {
  const NoGrad no_grad(rank.runtime);
  const Autocast autocast(rank.runtime, rank.precision());
  const bool was_training = model.is_training();
  model.eval();
  Tally tally(rank.runtime);
  loader.start();
  while (const data::Batch* batch = loader.next()) {
    Variable logits;
    if (batch->size > 0) {
      const Tensor& labels = batch->tensors.at("label");
      logits = model(batch->tensors.at("image"));
      tally.add(logits, labels, cross_entropy(logits, labels, Reduction::kNone));
    }
    observe(*batch, logits);
  }
  model.train(was_training);
  return tally.collect(rank.group);
}

}  // namespace coppice::app
