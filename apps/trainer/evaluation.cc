#include "apps/trainer/evaluation.h"

#include "apps/trainer/bad_images.h"
#include "autograd/modes.h"
#include "autograd/ops/loss.h"
#include "base/error.h"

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
  report_skipped_count(rank, loader, "test");
  const Scores scores = tally.collect(rank.group);
  if (scores.samples == 0) refuse_input("--data: every test image is bad. Replace them.");
  return scores;
}

}  // namespace coppice::app
