// The members of Trainer that leave the loop for a checkpoint, and find the way back from one.

#include "apps/trainer/stop_signals.h"
#include "apps/trainer/trainer.h"
#include "apps/trainer/weights.h"
#include "base/text.h"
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
  NamedTensors tensors = lasting_tensors();
  tensors.merge(rewind_tensors());
  checkpointer_.save(state_, dist::whole_tensors(tensors, learner_.model(), rank_.group));
}

void Trainer::resume(const Checkpoint& checkpoint) {
  RunState stored = checkpoint.state;
  // The level has been given more epochs.
  if (stored.level_is_done() && stored.at.epoch < options_.level_epochs()) stored.levels.pop_back();
  log_.resuming(checkpoint.path, stored);
  restore_rewind_point(checkpoint);
  restore(checkpoint, lasting_tensors(), learner_.model());
  learner_.model().apply_masks();
  state_ = std::move(stored);
  earlier_seconds_ = state_.seconds;
}

// A level's files hold all that the next needs, apart from the rewind point and the buckets' order.
void Trainer::branch() {
  const auto [parent, level] = RunFolder::of_level(options_.branch).value();
  CheckpointFolder checkpoints(parent.path());
  checkpointer_.load_from(checkpoints, [&](const Checkpoint& checkpoint) {
    restore_rewind_point(checkpoint);
    NamedTensors lasting = learner_.lasting_state();
    std::erase_if(lasting, [&](const auto& entry) {
      return std::ranges::count(checkpoint.content.tensors, entry.first, &StoredTensor::name) == 0;
    });
    checkpoint.restore(lasting);
    state_.levels = checkpoint.state.levels;
  });
  if (std::ssize(state_.levels) <= level) {
    fail_fmt("{}: is no finished level any more", options_.branch);
  }
  state_.levels.resize(level + 1);
  state_.at = {level, options_.level_epochs(), level_steps()};
  pruner_.lift_masks();
  load_weights(learner_.model(), parent.level_file(level, "model"), task_.spec.classes);
  log_.adopt_levels(parent, level);
  save_checkpoint();
}

void Trainer::restore_rewind_point(const Checkpoint& checkpoint) {
  if (!rewind_point_) return;
  if (checkpoint.origin.rewind_step != *options_.rewind_step) return retrace_to_rewind_point();
  restore(checkpoint, rewind_tensors(), learner_.model());
}

// A run with no levels spends no memory on a rewind point. If it is given some later, the same
// steps lead to the same bits again.
void Trainer::retrace_to_rewind_point() {
  rank_.console.print(
      fmt::format("Repeating the first {} steps, for the rewind point", *options_.rewind_step));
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

NamedTensors Trainer::lasting_tensors() const {
  NamedTensors tensors = learner_.state();
  tensors.merge(learner_.lasting_state());
  for (const auto& [name, mask] : nn::masks_of(learner_.model())) tensors["masks/" + name] = mask;
  return tensors;
}

NamedTensors Trainer::rewind_tensors() const {
  NamedTensors tensors;
  if (!rewind_point_) return tensors;
  for (const auto& [name, saved] : rewind_point_->tensors()) tensors["rewind/" + name] = saved;
  return tensors;
}

void Trainer::require_finite_state() const {
  const std::string name = finite_check_.find_spoilt(rank_.group, learner_.state());
  if (!name.empty()) fail_as_not_finite(name);
}

void Trainer::fail_as_not_finite(const std::string& what) const {
  Position at = state_.at;
  at.epoch = std::min(at.epoch, options_.level_epochs() - 1);
  fail_fmt(
      "{}: {} is not finite by step {}. Lower --lr. Finished levels and earlier checkpoints are "
      "safe in {}",
      log_.label(at), what, at.step, rank_.run_folder());
}

}  // namespace coppice::app
