// The members of Trainer that leave the loop for a checkpoint, and find the way back from one.

#include "apps/trainer/stop_signals.h"
#include "apps/trainer/trainer.h"
#include "base/error.h"
#include "dist/fsdp/whole_tensors.h"
#include "dist/postmortem/notes.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"

namespace coppice::app {
namespace {

// A slice is cut from its whole tensor, as this job's ranks share it out.
void restore(const Checkpoint& checkpoint, NamedTensors tensors, const nn::Module& model) {
  for (const auto& [name, parameter] : nn::slices_in(tensors, model)) {
    const Tensor slice = tensors.extract(name).mapped();
    const Tensor whole = Tensor::empty(slice.runtime(), parameter.shape(),
                                       {.dtype = slice.dtype(), .purpose = Purpose::kSnapshots});
    checkpoint.restore({{name, whole}});
    slice.copy_from(nn::held_part(parameter, whole));
  }
  checkpoint.restore(tensors);
}

}  // namespace

void Trainer::between_steps() {
  dist::note_phase(rank_.runtime, dist::Phase::kStep);
  const Pause pause = agree_on_pause(rank_.group, checkpointer_.is_due());
  if (pause.signal != 0) throw Stop{pause.signal};
  if (pause.is_checkpoint_due) save_checkpoint();
}

// It changes no bit of the run, so it may come at any step.
void Trainer::save_checkpoint() {
  dist::note_phase(rank_.runtime, dist::Phase::kSaving);
  collect_scores();
  if (!state_.level_is_done()) require_finite_state();  // A finished level has been checked.
  state_.seconds = seconds();
  state_.metrics_bytes = log_.sync_metrics();
  state_.events_bytes = log_.events_bytes();
  checkpointer_.save(state_, dist::whole_tensors(lasting_tensors(rewind_point_.has_value()),
                                                 learner_.model(), rank_.group));
}

void Trainer::resume(const Checkpoint& checkpoint) {
  log_.resuming(checkpoint.path, checkpoint.state);
  const bool needs_retrace =
      rewind_point_ && checkpoint.origin.rewind_step != checkpointer_.origin().rewind_step;
  if (needs_retrace) retrace_to_rewind_point();
  restore(checkpoint, lasting_tensors(rewind_point_ && !needs_retrace), learner_.model());
  learner_.model().apply_masks();
  state_ = checkpoint.state;
  earlier_seconds_ = state_.seconds;
}

// A run with no levels spends no memory on a rewind point. If it is given some later, the same
// steps lead to the same bits again.
void Trainer::retrace_to_rewind_point() {
  rank_.console.print(
      concat_text("Repeating the first ", *options_.rewind_step, " steps, for the rewind point"));
  for (Position at;; ++at.epoch) {
    start_epoch(at);
    for (; const data::Batch* batch = train_loader_.next(); ++at.step) {
      if (at.step == options_.rewind_step) {
        learner_.collect_scores();  // These steps have been counted once.
        return rewind_point_->save();
      }
      train_step(*batch, at);
      if (const int signal = agree_on_pause(rank_.group).signal) throw Stop{signal};
    }
  }
}

NamedTensors Trainer::lasting_tensors(bool with_rewind_point) const {
  NamedTensors tensors = learner_.state();
  tensors.merge(learner_.lasting_state());
  for (const auto& [name, mask] : nn::masks_of(learner_.model())) tensors["masks/" + name] = mask;
  if (!with_rewind_point) return tensors;
  for (const auto& [name, saved] : rewind_point_->tensors()) tensors["rewind/" + name] = saved;
  return tensors;
}

void Trainer::require_finite_state() const {
  const std::string name = finite_check_.find_spoilt(rank_.group, learner_.state());
  if (!name.empty()) fail_as_not_finite(name);
}

void Trainer::fail_as_not_finite(const std::string& what) const {
  Position at = state_.at;
  at.epoch = std::min(at.epoch, options_.epochs - 1);
  fail(log_.label(at), ": ", what, " is not finite by step ", at.step,
       ". Lower --lr. Finished levels and earlier checkpoints are safe in ", options_.out);
}

}  // namespace coppice::app
