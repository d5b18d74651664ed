#include "apps/trainer/evaluation.h"

#include "apps/trainer/bad_images.h"
#include "apps/trainer/sharding.h"
#include "autograd/modes.h"
#include "autograd/ops/loss.h"
#include "autograd/ops/shaping.h"
#include "base/error.h"
#include "dist/postmortem/notes.h"

namespace coppice::app {

Scores evaluate(const Rank& rank, nn::Module& model, data::Loader& loader,
                const BatchObserver& observe) {
  const NoGrad no_grad(rank.runtime);
  const Autocast autocast(rank.runtime, rank.precision());
  const bool was_training = model.is_training();
  model.eval();
  Metrics metrics(rank.runtime);
  dist::note_phase(rank.runtime, dist::Phase::kEvaluating);
  loader.start();
  while (const data::Batch* batch = loader.next()) {
    dist::note_phase(rank.runtime, dist::Phase::kEvaluating);
    // Shard by shard, so that kernels see the same shapes on any number of ranks.
    std::vector<Variable> logits;
    for (const Range& rows : batch->shards) {
      // Under FSDP the other ranks need this one's slices, even if it has no samples.
      if (rows.size() == 0 && !rank.options.uses_fsdp()) continue;
      const Tensor labels = rows_of_shard(batch->tensors.at("label"), rows);
      logits.push_back(model(rows_of_shard(batch->tensors.at("image"), rows)));
      metrics.add(logits.back(), labels, cross_entropy(logits.back(), labels, Reduction::kNone));
    }
    observe(*batch, logits.empty() ? Variable() : cat(logits));
  }
  model.train(was_training);
  report_skipped_count(rank, loader, "test");
  const Scores scores = metrics.collect(rank.group);
  if (scores.samples == 0) refuse_input("--data: every test image is bad. Replace them.");
  return scores;
}

}  // namespace coppice::app
