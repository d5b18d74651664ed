#include "apps/pruning/pruner.h"

#include <algorithm>
#include <set>

#include "apps/cli/checks.h"
#include "apps/cli/console.h"
#include "apps/cli/settings.h"
#include "apps/run/identity.h"
#include "apps/run/weights.h"
#include "apps/train/loaders.h"
#include "apps/train/stop_signals.h"
#include "base/sha256.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/parallelism/mask_digest.h"
#include "nn/prune/connection.h"
#include "nn/prune/criteria.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"

namespace coppice::app {
namespace {

nn::KeptCounts counts_in(Runtime& runtime, const std::string& mask_file) {
  nn::KeptCounts counts;
  for (const auto& [name, mask] : open_masks(runtime, mask_file)) {
    counts[name] = std::ranges::count(mask.get().to_vector<uint8_t>(), 1);
  }
  return counts;
}

// A layer that starts as zeros, as a ViT's head does, would score 0, and under SNIP and SynFlow so
// would all before it. This gives such layers usual first values, and returns them.
std::vector<nn::Parameter> draw_zero_layers(const nn::Module& model, RandomKey key) {
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  std::vector<int64_t> has_values;
  for (const nn::Parameter& weight : weights) {
    const std::vector<float> values = weight.value().flat().to_vector<float>();
    has_values.push_back(std::ranges::count(values, 0.0F) < std::ssize(values) ? 1 : 0);
  }
  nn::ranks_sharing(weights)->sum(has_values);
  std::vector<nn::Parameter> drawn;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Shape& shape = weights[i].shape();
    if (has_values[i] > 0 || shape.count() == 0) continue;
    const nn::Parameter& weight = drawn.emplace_back(weights[i]);
    const Range held = weight.held();
    const std::vector<float> values = nn::Initializer::for_fan_in(shape.count() / shape[0])
                                          .draw(key.with(weight.name()), held.begin, held.end);
    weight.value().flat().copy_from(Tensor::from(weight.value().runtime(), {held.size()}, values));
    weight.zero_pruned(weight.value());
  }
  return drawn;
}

}  // namespace

nn::PruneOptions method_of(const PruningOptions& options) {
  nn::PruneOptions method{.excluded = names_in(options.exclude), .rounds = options.rounds};
  if (options.scope == Scope::kLayer) method.scope = nn::Scope::kLayer;
  if (options.scope == Scope::kErk) method.scope = nn::Scope::kErk;
  if (const auto pattern = pattern_of(options)) method.pattern = {pattern->first, pattern->second};
  return method;
}

std::unique_ptr<nn::Criterion> make_criterion(const PruningOptions& options,
                                              const Extensions& extensions, bool is_for_channels) {
  std::map<std::string, CriterionFactory> criteria = extensions.criteria;
  criteria.emplace("random", nn::random_criterion);
  if (is_for_channels) {
    criteria.insert({{"magnitude", nn::group_magnitude_criterion},
                     {"norm-scale", nn::norm_scale_criterion},
                     {"taylor", nn::taylor_criterion}});
  } else {
    criteria.insert({{"magnitude", nn::magnitude_criterion},
                     {"lamp", nn::lamp_criterion},
                     {"snip", nn::snip_criterion},
                     {"sparsegpt", nn::magnitude_criterion},  // See SparseGpt.
                     {"synflow", nn::synflow_criterion}});
  }
  if (!criteria.contains(options.criterion)) {
    std::vector<std::string> names;
    names.reserve(criteria.size());
    for (const auto& [name, factory] : criteria) names.push_back(name);
    refuse_fmt("--criterion: there is no '{}' among {}, which score {}.{}", options.criterion,
               join(names, ", "), is_for_channels ? "channels" : "single weights",
               suggest(options.criterion, names));
  }
  std::unique_ptr<nn::Criterion> criterion = criteria.at(options.criterion)();
  if (!criterion) fail_fmt("--criterion {}: its factory returned no criterion", options.criterion);
  return criterion;
}

void Pruner::prune_for(int64_t level, const nn::Amount& amount) {
  dist::note_phase(rank_.runtime, dist::Phase::kPruning);
  if (!options_.followed_run().empty()) {
    follow(level);
  } else if (options_.cuts_channels()) {
    const nn::ChannelScores scores = score_channels(level);
    cut_to(plan_->choose(level, learner_.channels(), scores));
  } else {
    prune_at_once(level, amount);
  }
  require_connection(level);
}

// The other run's level may have lost channels, single weights, or both.
void Pruner::follow(int64_t level) {
  const std::string file = masks_of_followed_run(level);
  const nn::KeptChannels theirs = read_own_card(file).kept_channels;
  if (!options_.masks_of.empty()) {
    cut_to(theirs);
    return load_mask_file(learner_.model(), file);
  }
  if (learner_.model().shapes() != task_.model_with(theirs)->shapes()) {
    const nn::ChannelScores scores = score_channels(level);
    cut_to(nn::choose_channels_like(plan_->groups(), learner_.channels(), scores, theirs));
  }
  const nn::KeptCounts counts = counts_in(rank_.runtime, file);
  int64_t wanted = 0;
  for (const nn::Parameter& weight : nn::prunable_parameters(learner_.model())) {
    if (counts.contains(weight.name())) wanted += counts.at(weight.name());
  }
  if (wanted < nn::density_of(learner_.model()).total) prune_at_once(level, counts);
}

void Pruner::cut_to(const nn::KeptChannels& channels) {
  dist::require_same_on_all_ranks(rank_.group, "the channels", sha256(json_of(channels)));
  learner_.cut_to(channels);
}

void Pruner::prune_at_once(int64_t level, const nn::Amount& amount) {
  nn::PruneOptions method = method_of(options_);
  method.after_round = [&] {
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
    stop_if_asked(rank_.group, /*is_in_mid_pruning=*/true);
  };
  prune({.level = level}, amount, method);
}

nn::ChannelScores Pruner::score_channels(int64_t level) {
  if (!plan_) plan_.emplace(options_, task_);
  nn::ChannelScores scores;
  score({.level = level}, [&](const nn::Scoring& scoring) {
    scores = nn::score_channels(plan_->groups(), learner_.channels(),
                                *make_criterion(options_, extensions_, /*is_for_channels=*/true),
                                scoring);
  });
  plan_->name_unscored(scores, rank_.console);
  return scores;
}

void Pruner::prune_to(double sparsity, const Position& position) {
  learner_.exchange().end_round();  // All ranks must score the same weights.
  nn::PruneOptions method = method_of(options_);
  method.rounds = method.rounds.value_or(1);
  prune(position, nn::Sparsity{sparsity}, method);
  require_connection(position.level);
  learner_.rule().apply_masks();
}

void Pruner::require_connection(int64_t level) const {
  const auto declare_twin = [&] { return task_.model_with(learner_.channels()); };
  if (task_.sample_shape && nn::is_connected(learner_.model(), declare_twin, *task_.sample_shape)) {
    return;
  }
  const nn::Density density = nn::density_of(learner_.model());
  // Without an input to try, only an empty layer shows it.
  if (!task_.sample_shape && density.emptied.empty()) return;
  refuse_fmt(
      "level {}: its masks keep {} weights, {}which cuts the output off from the input, so it is "
      "not trained. Prune less, or spare layers with --exclude{}",
      level, with_commas(density.live),
      density.emptied.empty() ? "" : "and none in " + join(density.emptied, ", ") + ", ",
      level > 0 ? ", in a --branch from the level before." : ".");
}

void Pruner::lift_masks() const {
  for (const auto& [name, mask] : nn::masks_of(learner_.model())) mask.fill(1);
}

void Pruner::restore_first_masks() const {
  lift_masks();
  for (const char* name : {"weights", "weights.masks", "masks"}) {
    if (task_.inputs.contains(name)) unchanged_input(options_, task_.inputs, name);
  }
  load_starting_point(learner_.model(), options_, task_.head());
}

std::string Pruner::masks_of_followed_run(int64_t level) const {
  return unchanged_input(options_, task_.inputs,
                         fmt::format("{}{}", options_.like.empty() ? "masks-of." : "like.", level));
}

// Calls `use` with what a criterion may work with.
void Pruner::score(const Position& position, const std::function<void(const nn::Scoring&)>& use) {
  const nn::Module& model = learner_.model();
  const RandomKey key =
      RandomKey(options_.seed).with("prune").with(position.level).with(position.step);
  const std::vector<nn::Parameter> zero_layers = draw_zero_layers(model, key.with("zero layers"));
  int64_t batches = 0;
  use({.model = model,
       .key = key,
       .compute_gradients = [&] { compute_gradients(key.with("batch").with(batches++)); },
       .declare_twin = [&] { return task_.model_with(learner_.channels()); },
       .sample_shape = task_.sample_shape.value_or(Shape())});
  for (const nn::Parameter& weight : zero_layers) weight.value().fill(0);
  learner_.set_frozen_gradients(false);
}

void Pruner::prune(const Position& position, const nn::Amount& amount, nn::PruneOptions method) {
  dist::note_phase(rank_.runtime, dist::Phase::kPruning);
  std::set<std::string> spared;
  if (options_.spare_layers) {
    method.on_starved_layer = [&](const nn::Parameter& weight) { spared.insert(weight.name()); };
  }
  score(position, [&](const nn::Scoring& scoring) {
    if (!options_.corrects_weights() || extensions_.criteria.contains(options_.criterion)) {
      return nn::prune(*make_criterion(options_, extensions_, /*is_for_channels=*/false), scoring,
                       amount, method);
    }
    if (!sparse_gpt_) sparse_gpt_.emplace(rank_, task_, learner_, method.pattern);
    nn::prune(*sparse_gpt_, scoring, amount, method);
    sparse_gpt_->correct();
    // Another run may give each level other channels.
    if (options_.epochs > 0 || !options_.like.empty()) sparse_gpt_.reset();
  });
  if (!spared.empty()) {
    rank_.console.print(
        fmt::format("Spared, since their scores would leave them almost nothing: {}",
                    join({spared.begin(), spared.end()}, ", ")));
  }
  if (options_.uses_fsdp()) return;  // There, no two ranks hold the same part of a mask.
  dist::require_same_on_all_ranks(rank_.group, "the masks",
                                  dist::MaskDigest(learner_.model().parameters()).text());
}

// With a loader of its own, since training's may be in the middle of an epoch.
void Pruner::compute_gradients(RandomKey key) {
  data::Loader loader = training_loader(rank_, task_.train);
  loader.start({.shuffle = true, .key = key});
  learner_.set_frozen_gradients(true);  // Frozen layers are scored like the others.
  learner_.compute_gradients(*loader.next(), key.with("dropout"));
  dist::note_phase(rank_.runtime, dist::Phase::kPruning);
}

}  // namespace coppice::app
