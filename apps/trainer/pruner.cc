#include "apps/trainer/pruner.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "apps/options/pruning_checks.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/identity.h"
#include "apps/trainer/stop_signals.h"
#include "apps/trainer/weights.h"
#include "base/text.h"
#include "dist/agreement.h"
#include "dist/parallelism/mask_digest.h"
#include "dist/postmortem/notes.h"
#include "nn/prune/allocation.h"
#include "nn/prune/connection.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/lazy_safetensors.h"

namespace coppice::app {
namespace {

nn::PruneOptions method_of(const Options& options) {
  nn::PruneOptions method{.excluded = names_in(options.exclude), .rounds = options.rounds};
  if (options.scope == "layer") method.scope = nn::Scope::kLayer;
  if (options.scope == "erk") method.scope = nn::Scope::kErk;
  if (const auto pattern = pattern_of(options)) method.pattern = {pattern->first, pattern->second};
  return method;
}

nn::KeptCounts counts_in(Runtime& runtime, const std::string& mask_file) {
  nn::KeptCounts counts;
  for (const auto& [name, mask] : open_safetensors(runtime, mask_file)) {
    counts[name] = std::ranges::count(mask.get().to_vector<uint8_t>(), 1);
  }
  return counts;
}

void require_masks_of_this_model(const std::string& file, const nn::Module& model) {
  Runtime runtime(cpu_device());
  const LazyTensors masks = open_safetensors(runtime, file);
  for (const auto& [name, weight] : model.named_parameters()) {
    const auto mask = masks.find(name);
    const bool is_known = mask != masks.end() && mask->second.shape == weight.shape();
    // A shared weight has its mask under one of its names.
    const auto is_twin = [&](const auto& entry) {
      return entry.second == weight && entry.first != name && masks.contains(entry.first);
    };
    if (!weight.is_prunable() || is_known ||
        std::ranges::any_of(model.named_parameters(), is_twin)) {
      continue;
    }
    refuse_fmt("{}: has no mask for {} {}. Name a run of the same model.", file, name,
               weight.shape());
  }
}

// What share of its weights the last level keeps at most.
double last_density(const Options& options) {
  if (options.sparsity > 0) return 1 - options.sparsity;
  const int64_t place = options.place_in_list(options.levels);
  if (!options.sparsities.empty() && place >= 0) return 1 - options.sparsities.at(place);
  return options.has_list() ? 1 : std::pow(1 - options.rate, options.levels - options.branch_level);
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

void check_pruning(const Options& options, const Task& task, const Extensions& extensions) {
  make_criterion(options, extensions);
  const std::unique_ptr<nn::Module> model = declare_model(options, task.spec, extensions);
  const nn::PruneOptions method = method_of(options);
  std::vector<std::string> names;
  std::vector<std::string> unfit;
  double total = 0;
  for (const auto& [name, weight] : model->named_parameters()) {
    if (!weight.is_prunable()) continue;
    names.push_back(name);
    total += static_cast<double>(weight.shape().count());
    if (method.pattern && !method.pattern->fits(weight.shape())) unfit.push_back(name);
  }
  for (const std::string& pattern : method.excluded) {
    const auto matches = [&](const std::string& name) { return nn::name_matches(pattern, name); };
    if (std::ranges::any_of(names, matches)) continue;
    refuse_fmt("--exclude: '{}' matches no convolution or linear layer of {}.{}", pattern,
               options.model, names.empty() ? "" : suggest(pattern, names));
  }
  const double kept = std::round(total * last_density(options));
  if (method.excluded.empty() && !method.pattern && kept < static_cast<double>(names.size()) &&
      options.earlier_run.empty()) {
    refuse_fmt(
        "level {} would keep {} weights for {} layers, which cuts the output off from the input. "
        "Give fewer --levels, or a lower --rate or sparsity.",
        options.levels, std::llround(kept), names.size());
  }
  if (!unfit.empty()) {
    Console(STDOUT_FILENO)
        .print(fmt::format("These stay dense, since their inputs are no multiple of {}: {}",
                           method.pattern->group, join(unfit, ", ")));
  }
  if (const std::string& other = options.followed_run(); !other.empty()) {
    require_masks_of_this_model(RunFolder(other).level_file(options.levels, "masks"), *model);
    for (int64_t level = options.branch_level + 1; level <= options.levels; ++level) {
      require_intact(RunFolder(other).level_file(level, "masks"));
    }
  }
}

Pruner::Pruner(const Rank& rank, const Task& task, const Extensions& extensions, Learner& learner,
               int64_t level_steps)
    : rank_(rank),
      options_(rank.options),
      task_(task),
      extensions_(extensions),
      learner_(learner),
      level_steps_(level_steps) {}

void Pruner::prune_for(int64_t level) {
  if (!options_.masks_of.empty()) {
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
    load_mask_file(learner_.model(), masks_of_followed_run(level));
    return require_connection(level);
  }
  nn::PruneOptions method = method_of(options_);
  method.after_round = [&] {
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
    if (const int signal = agree_on_pause(rank_.group).signal) throw Stop{signal, true};
  };
  prune({.level = level}, amount_for(level), method);
}

bool Pruner::prune_before(const Position& position) {
  if (options_.when != "gradual" || (position.level == 0 && options_.sparsity == 0)) return false;
  // How many of the prunings are due by a step. Where several fall on one, they are made together.
  const int64_t first =
      std::min(nn::share_of(level_steps_, options_.gradual_from), level_steps_ - 1);
  const int64_t last =
      std::min(nn::share_of(level_steps_, options_.gradual_until), level_steps_ - 1);
  const int64_t all = options_.gradual_prunings;
  const auto due_by = [&](int64_t step) {
    return step >= last ? all : (step <= first ? 0 : (step - first) * all / (last - first));
  };
  const int64_t due = due_by(position.step);
  if (due == due_by(position.step - 1)) return false;

  const double target = std::get<nn::Sparsity>(amount_for(position.level)).of_all_weights;
  const double progress = static_cast<double>(due) / static_cast<double>(all);
  nn::PruneOptions method = method_of(options_);
  method.rounds = method.rounds.value_or(1);
  prune(position, nn::Sparsity{nn::cubic_sparsity(0, target, progress)}, method);
  learner_.rule().apply_masks();
  return due == all;
}

void Pruner::require_connection(int64_t level) const {
  const auto declare_twin = [&] { return declare_model(options_, task_.spec, extensions_); };
  if (nn::is_connected(learner_.model(), declare_twin, task_.sample_shape())) return;
  const nn::Density density = nn::density_of(learner_.model());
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
  load_starting_point(learner_.model(), options_, task_.spec.classes);
}

std::string Pruner::masks_of_followed_run(int64_t level) const {
  return unchanged_input(options_, task_.inputs,
                         fmt::format("{}{}", options_.like.empty() ? "masks-of." : "like.", level));
}

nn::Amount Pruner::amount_for(int64_t level) const {
  if (options_.sparsity > 0) return nn::Sparsity{options_.sparsity};
  if (!options_.like.empty()) return counts_in(rank_.runtime, masks_of_followed_run(level));
  if (const int64_t place = options_.place_in_list(level); place >= 0) {
    if (!options_.sparsities.empty()) return nn::Sparsity{options_.sparsities.at(place)};
    if (!options_.thresholds.empty()) return nn::Threshold{options_.thresholds.at(place)};
  }
  if (options_.when == "end") return nn::Rate{options_.rate};
  return nn::Sparsity{1 - std::pow(1 - options_.rate, level)};
}

void Pruner::prune(const Position& position, const nn::Amount& amount, nn::PruneOptions method) {
  dist::note_phase(rank_.runtime, dist::Phase::kPruning);
  const nn::Module& model = learner_.model();
  const RandomKey key =
      RandomKey(options_.seed).with("prune").with(position.level).with(position.step);
  std::set<std::string> spared;
  if (options_.spare_layers) {
    method.on_starved_layer = [&](const nn::Parameter& weight) { spared.insert(weight.name()); };
  }
  const std::vector<nn::Parameter> zero_layers = draw_zero_layers(model, key.with("zero layers"));
  int64_t batches = 0;
  nn::prune(*make_criterion(options_, extensions_),
            {.model = model,
             .key = key,
             .compute_gradients = [&] { compute_gradients(key.with("batch").with(batches++)); },
             .declare_twin = [&] { return declare_model(options_, task_.spec, extensions_); },
             .sample_shape = task_.sample_shape()},
            amount, method);
  for (const nn::Parameter& weight : zero_layers) weight.value().fill(0);
  if (!spared.empty()) {
    rank_.console.print(
        fmt::format("Spared, since their scores would leave them almost nothing: {}",
                    join({spared.begin(), spared.end()}, ", ")));
  }
  require_connection(position.level);
  if (options_.uses_fsdp()) return;  // There, no two ranks hold the same part of a mask.
  dist::require_same_on_all_ranks(rank_.group, "the masks",
                                  dist::MaskDigest(model.parameters()).text());
}

// With a loader of its own, since training's may be in the middle of an epoch.
void Pruner::compute_gradients(RandomKey key) {
  data::Loader loader = training_loader(rank_, task_);
  loader.start({.shuffle = true, .key = key});
  const data::Batch& batch = *loader.next();
  learner_.compute_gradients(
      {batch.tensors.at("image"), batch.tensors.at("label"), batch.global_size},
      key.with("dropout"), batch.first_place);
  dist::note_phase(rank_.runtime, dist::Phase::kPruning);
}

}  // namespace coppice::app
