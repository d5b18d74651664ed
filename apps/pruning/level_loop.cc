#include "apps/pruning/level_loop.h"

#include <algorithm>
#include <cmath>

#include "apps/monitor/figures.h"
#include "apps/pruning/calibration.h"
#include "apps/run/run_folder.h"
#include "apps/run/weights.h"
#include "apps/train/stop_signals.h"
#include "base/text.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/fsdp/whole_tensors.h"
#include "dist/rendezvous/launchers.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"

namespace coppice::app {
namespace {

constexpr const char* kRewindPrefix = "rewind/";

// A slice is cut from its whole tensor, as this job's ranks share it out.
void restore(const Checkpoint& checkpoint, NamedTensors tensors, const Learner& learner) {
  for (const auto& [name, parameter] : nn::slices_in(tensors, learner.model())) {
    const Tensor slice = tensors.extract(name).mapped();
    const Tensor whole = Tensor::empty(slice.runtime(), parameter.shape(),
                                       {.dtype = slice.dtype(), .purpose = Purpose::kSnapshots});
    checkpoint.restore({{name, whole}});
    slice.copy_from(nn::held_part(parameter, whole));
  }
  learner.restore(checkpoint, tensors);
}

// For when the model is neither the last level's nor the next's, and so must not be saved.
void as_part_of_pruning(const std::function<void()>& work) try {
  work();
} catch (const Stop& stop) {
  throw Stop{stop.signal, /*is_in_mid_pruning=*/true};
}

}  // namespace

LevelLoop::LevelLoop(const Rank& rank, const Workload& task, const Extensions& extensions,
                     std::string recipe)
    : rank_(rank),
      options_(rank.options),
      task_(task),
      log_(rank, task.metrics, task.unit),
      checkpointer_(rank,
                    {.recipe = std::move(recipe),
                     .data_checksum = task.checksum,
                     .rewind_step = options_.keeps_rewind_point() ? *options_.rewind_step : -1,
                     .inputs = task.inputs,
                     .metrics = task.metric_names()}),
      learner_(rank, make_model(rank.runtime, options_, task), task),
      pruner_(rank, task, extensions, learner_),
      writer_(rank, task),
      finite_check_(learner_.state()),
      trainer_(rank, task, learner_, state_, log_),
      schedule_(options_, options_.level_epochs() * trainer_.steps_per_epoch()),
      // Where the ranks hold slices, errors or local models, a lost node takes some with it.
      keeps_spare_(dist::read_max_nodes() && rank.group.size() > 1 &&
                   options_.parallel == Parallel::kDdp && !options_.approximates_sums()) {
  if (schedule_.restart() != PruningSchedule::Restart::kRewind) return;
  for (const auto& [name, tensor] : learner_.state()) {
    rewind_point_[kRewindPrefix + name] = tensor.clone(Purpose::kSnapshots);
  }
  whole_rewind_point_ = dist::whole_tensors(rewind_point_, learner_.model(), rank.group);
}

int LevelLoop::run() try {
  bool is_new = true;
  try {
    checkpointer_.load([&](const Checkpoint& checkpoint) {
      is_new = false;
      resume(checkpoint);
    });
    if (is_new && !options_.branch.empty()) branch();
  } catch (const Stop& stop) {
    return stop.signal;  // There is nothing new to save.
  }
  log_.resume(state_);
  try {
    if (is_new) pruner_.require_connection(0);
    if (is_new && schedule_.prunes_first_weights(0)) {
      cut_for(0);
      learner_.rule().apply_masks();
      log_pruning();
    }
    train_levels();
  } catch (const Stop& stop) {
    if (!stop.is_in_mid_pruning) save_checkpoint();
    learner_.finish_trace();
    log_.stopped(state_.at, stop.signal);
    return stop.signal;
  }
  learner_.finish_trace();
  log_.summary(state_, learner_.steps(), learner_.replays());
  return 0;
} catch (const Error&) {
  close_quietly([&] { save_spare(); });
  throw;
}

void LevelLoop::train_levels() {
  Balance baseline = rank_.runtime.ledger().balance();
  while (std::ssize(state_.levels) <= options_.levels) {
    if (!state_.levels.empty()) learner_.learn_from_level_0();
    if (schedule_.trains()) {
      const nn::KeptChannels channels_before = learner_.channels();
      if (state_.level_is_done()) begin_next_level();
      if (learner_.channels() != channels_before) baseline = rank_.runtime.ledger().balance();
      train_level();
    } else {
      state_.level_is_done() ? prune_without_training() : score_without_training();
    }
    learner_.forget_masks();
    log_.ledger(state_.at.level, baseline, rank_.runtime.ledger().balance());
    save_checkpoint();
    log_.list_levels(state_.levels);
  }
}

void LevelLoop::begin_next_level() {
  using enum PruningSchedule::Restart;
  const int64_t level = state_.at.level + 1;
  const nn::KeptChannels channels_before = learner_.channels();
  state_.score_after_cut = NAN;
  schedule_.prunes_trained_weights() ? cut_for(level) : pruner_.restore_first_masks();
  if (schedule_.restart() == kRewind) {
    rewind();
  } else {
    if (schedule_.restart() == kRedraw) {
      learner_.redraw(RandomKey(options_.seed).with("reinit").with(level).bits());
    }
    learner_.reset_optimizer();
  }
  if (schedule_.prunes_first_weights(level)) cut_for(level);
  learner_.rule().apply_masks();
  const int64_t step = schedule_.first_step();
  state_.at = {level, step / trainer_.steps_per_epoch(), step};
  state_.level_began = seconds();
  if (learner_.channels() != channels_before) {
    log_.cut(state_, writer_.size_of_channels(learner_.model()), schedule_.restart_text(step));
  } else if (!schedule_.prunes_while_training(level)) {
    log_pruning();
  }
}

void LevelLoop::cut_for(int64_t level) {
  pruner_.prune_for(level, schedule_.amount(level));
  // Otherwise the level's own score is the one after the cut.
  if (!schedule_.trains() && !measures_norms(options_, learner_.model())) return;
  as_part_of_pruning([&] { state_.score_after_cut = trainer_.evaluate_cut(level).headline(); });
}

// The model ends as it began, so the next level and the checkpoint both have the given weights.
void LevelLoop::prune_without_training() {
  const double began = seconds();
  const nn::KeptChannels channels = learner_.channels();
  NamedTensors given = checkpoint_tensors();
  for (auto& [name, tensor] : given) tensor = tensor.clone(Purpose::kSnapshots);
  begin_next_level();
  state_.level_began = began;
  measure_norms(rank_, task_, learner_);
  as_part_of_pruning([&] { score_without_training(); });
  learner_.cut_to(channels);
  for (const auto& [name, tensor] : checkpoint_tensors()) tensor.copy_from(given.at(name));
}

void LevelLoop::score_without_training() {
  const EpochFigures figures = trainer_.evaluate_epoch();
  if (state_.at.level > 0 && std::isnan(state_.score_after_cut)) {
    state_.score_after_cut = figures.test.headline();
  }
  log_.scored(state_.at, figures.test);
  save_level(figures);
}

void LevelLoop::train_level() {
  Position& at = state_.at;
  trainer_.hold_rate(schedule_.constant_rate(at.level, *options_.lr));
  regrower_.announce();
  EpochFigures last{};
  for (; at.epoch < options_.level_epochs(); ++at.epoch) {
    trainer_.train_epoch({[&] { before_step(); }, [&] { after_step(); },
                          [&](const Trainer::Step& step) { regrower_.take(step); }});
    log_.regrown(state_);
    // No test sample has been read yet, and a bad one must not cost the epoch.
    if (at.level == 0 && at.epoch == 0 && options_.bad_images == BadImages::kFail)
      save_checkpoint();
    // The spare must go before the level ends, with no more memory in use than at its start.
    if (keeps_spare_ && at.epoch + 1 == options_.level_epochs()) {
      save_checkpoint();
      spare_tensors_.clear();
    }
    last = trainer_.evaluate_epoch();
    // At the pace of the run so far, evaluations included.
    last.seconds_left = seconds() * static_cast<double>(schedule_.steps_left(at)) /
                        static_cast<double>(state_.steps);
    log_.epoch(state_, last);
  }
  save_level(last);
}

void LevelLoop::save_level(const EpochFigures& figures) {
  dist::note_phase(rank_.runtime, dist::Phase::kSaving);
  require_finite_state();
  state_.levels.push_back(
      writer_.save(state_.at.level, figures, seconds() - state_.level_began, learner_));
  state_.levels.back().score_after_cut = state_.score_after_cut;
}

void LevelLoop::before_step() {
  if (schedule_.saves_rewind_point_before(state_.at)) save_rewind_point();
  if (const auto cut = schedule_.cut_before(state_.at)) {
    pruner_.prune_to(cut->sparsity, state_.at);
    if (!cut->is_last) return;
    // After a stop here, the resumed run makes this cut again, and it removes nothing.
    state_.score_after_cut = trainer_.evaluate_cut(state_.at.level).headline();
    log_pruning();
  }
}

void LevelLoop::after_step() {
  dist::note_phase(rank_.runtime, dist::Phase::kStep);
  if (keeps_spare_) keep_spare();
  const Pause pause = agree_on_pause(rank_.group, checkpointer_.is_due());
  if (pause.signal != 0) throw Stop{pause.signal};
  if (pause.is_checkpoint_due) save_checkpoint();
}

void LevelLoop::log_pruning() {
  log_.pruned(state_, nn::density_of(learner_.model()), schedule_.restart_text(state_.at.step));
}

void LevelLoop::save_rewind_point() const {
  for (const auto& [name, tensor] : learner_.state()) {
    const Tensor& saved = rewind_point_.at(kRewindPrefix + name);
    saved.copy_from(tensor);
    if (options_.local_steps) rank_.group.broadcast(saved);  // Within a round, the ranks differ.
  }
}

// In place, so that captured steps stay valid. The masks are not rewound.
void LevelLoop::rewind() const {
  const LazyTensors saved =
      nn::with_channels(whole_rewind_point_, task_.first_channels, learner_.channels());
  const NamedTensors state = learner_.state();
  const std::map<std::string, nn::Parameter> slices = nn::slices_in(state, learner_.model());
  for (const auto& [name, tensor] : state) {
    const Tensor whole = saved.at(kRewindPrefix + name).get();
    tensor.copy_from(slices.contains(name) ? nn::held_part(slices.at(name), whole) : whole);
  }
  learner_.rule().apply_masks();
}

// It changes no bit of the run, so it may come at any step.
void LevelLoop::save_checkpoint() {
  dist::note_phase(rank_.runtime, dist::Phase::kSaving);
  trainer_.collect_scores();
  if (!state_.level_is_done()) require_finite_state();  // A finished level has been checked.
  state_.seconds = seconds();
  log_.sync(state_);
  state_.kept_channels = json_of(learner_.channels());
  LazyTensors tensors = dist::whole_tensors(checkpoint_tensors(), learner_.model(), rank_.group);
  tensors.insert(whole_rewind_point_.begin(), whole_rewind_point_.end());
  checkpointer_.save(state_, learner_.with_state_of_all_ranks(std::move(tensors)));
  spare_state_.reset();
}

void LevelLoop::keep_spare() {
  // A lost node would take its scores along. This also shows that the step has succeeded on a GPU.
  trainer_.collect_scores();
  if (!rank_.is_leader()) return;
  spare_state_.reset();
  for (const auto& [name, tensor] : checkpoint_tensors()) {
    Tensor& copy = spare_tensors_[name];
    if (copy.is_defined()) {
      copy.copy_from(tensor);
    } else {
      copy = tensor.clone(Purpose::kSnapshots);
    }
  }
  state_.seconds = seconds();
  log_.sync(state_);
  state_.kept_channels = json_of(learner_.channels());
  spare_state_ = state_;
}

// With no help from the other ranks.
void LevelLoop::save_spare() {
  if (!spare_state_ || !finite_check_.find_spoilt(spare_tensors_).empty()) return;
  LazyTensors tensors = lazily(spare_tensors_);
  tensors.merge(lazily(rewind_point_));
  checkpointer_.write(*spare_state_, tensors);
}

void LevelLoop::resume(const Checkpoint& checkpoint) {
  RunState stored = checkpoint.state;
  // The level has been given more epochs.
  if (stored.level_is_done() && stored.at.epoch < options_.level_epochs()) stored.levels.pop_back();
  log_.resuming(checkpoint.path, stored);
  restore_rewind_point(checkpoint);
  learner_.cut_to(kept_channels_in(stored.kept_channels, checkpoint.path));
  restore(checkpoint, with_masks_of(checkpoint, checkpoint_tensors(), learner_.model()), learner_);
  learner_.exchange().restore(checkpoint, learner_.state());
  learner_.model().apply_masks();
  state_ = std::move(stored);
  writer_.complete(state_.levels);
  earlier_seconds_ = state_.seconds;
}

// A level's files hold all that the next needs, apart from the rewind point and the buckets' order.
void LevelLoop::branch() {
  const auto [parent, level] = RunFolder::of_level(options_.branch).value();
  CheckpointFolder checkpoints(parent.path());
  checkpointer_.load_from(checkpoints, [&](const Checkpoint& checkpoint) {
    restore_rewind_point(checkpoint);
    learner_.cut_to(read_own_card(parent.level_file(level, "model")).kept_channels);
    NamedTensors lasting = learner_.resume_state();
    std::erase_if(lasting, [&](const auto& entry) {
      // Under another --freeze, the buckets hold other parameters.
      return std::ranges::none_of(checkpoint.content.tensors, [&](const StoredTensor& stored) {
        return stored.name == entry.first && stored.shape == entry.second.shape();
      });
    });
    checkpoint.restore(lasting);
    state_.levels = checkpoint.state.levels;
  });
  if (std::ssize(state_.levels) <= level) {
    fail_fmt("{}: is no finished level any more", options_.branch);
  }
  state_.levels.resize(level + 1);
  state_.at = {level, options_.level_epochs(), schedule_.level_steps()};
  pruner_.lift_masks();
  load_weights(learner_.model(), parent.level_file(level, "model"), task_.classes);
  writer_.copy_levels(parent, level);
  writer_.complete(state_.levels);
  save_checkpoint();
}

void LevelLoop::restore_rewind_point(const Checkpoint& checkpoint) {
  if (rewind_point_.empty()) return;
  if (checkpoint.origin.rewind_step == *options_.rewind_step)
    return restore(checkpoint, rewind_point_, learner_);
  // A run with no levels spends no memory on a rewind point. If it is given some later, the same
  // steps lead to the same bits again.
  rank_.console.print(
      fmt::format("Repeating the first {} steps, for the rewind point", *options_.rewind_step));
  trainer_.repeat_first_steps(*options_.rewind_step);
  save_rewind_point();
}

NamedTensors LevelLoop::checkpoint_tensors() const {
  NamedTensors tensors = learner_.state();
  tensors.merge(learner_.resume_state());
  for (const auto& [name, mask] : nn::masks_of(learner_.model())) tensors["masks/" + name] = mask;
  return tensors;
}

void LevelLoop::require_finite_state() const {
  const std::string name = finite_check_.find_spoilt(rank_.group, learner_.state());
  if (!name.empty()) trainer_.fail_as_not_finite(name);
}

}  // namespace coppice::app
