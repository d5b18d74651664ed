#include "apps/pruning/pruner.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "apps/cli/checks.h"
#include "apps/cli/console.h"
#include "apps/cli/option_table.h"
#include "apps/cli/settings.h"
#include "apps/pruning/schedule.h"
#include "apps/run/identity.h"
#include "apps/run/run_folder.h"
#include "apps/run/weights.h"
#include "apps/train/loaders.h"
#include "apps/train/stop_signals.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/parallelism/mask_digest.h"
#include "nn/prune/allocation.h"
#include "nn/prune/connection.h"
#include "nn/prune/criteria.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

nn::PruneOptions method_of(const PruningOptions& options) {
  nn::PruneOptions method{.excluded = names_in(options.exclude), .rounds = options.rounds};
  if (options.scope == Scope::kLayer) method.scope = nn::Scope::kLayer;
  if (options.scope == Scope::kErk) method.scope = nn::Scope::kErk;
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

std::unique_ptr<nn::Criterion> make_criterion(const PruningOptions& options,
                                              const Extensions& extensions) {
  std::map<std::string, CriterionFactory> criteria = extensions.criteria;
  criteria.insert({{"magnitude", nn::magnitude_criterion},
                   {"lamp", nn::lamp_criterion},
                   {"random", nn::random_criterion},
                   {"snip", nn::snip_criterion},
                   {"synflow", nn::synflow_criterion}});
  if (!criteria.contains(options.criterion)) {
    std::vector<std::string> names;
    names.reserve(criteria.size());
    for (const auto& [name, factory] : criteria) names.push_back(name);
    refuse_fmt("--criterion: there is no '{}' among {}.{}", options.criterion, join(names, ", "),
               suggest(options.criterion, names));
  }
  std::unique_ptr<nn::Criterion> criterion = criteria.at(options.criterion)();
  if (!criterion) fail_fmt("--criterion {}: its factory returned no criterion", options.criterion);
  return criterion;
}

}  // namespace

void check_pruning(const Options& options, const Workload& task, const Extensions& extensions) {
  make_criterion(options, extensions);
  if (options.criterion == "synflow" && !task.sample_shape) {
    refuse_input(
        "--criterion synflow: needs a model whose one input is the first field of a sample. Give "
        "another criterion.");
  }
  const std::unique_ptr<nn::Module> model = task.model();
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
  const double kept = std::round(total * PruningSchedule(options, 0).last_density());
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

void Pruner::prune_for(int64_t level, const nn::Amount& amount) {
  if (!options_.masks_of.empty()) {
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
    load_mask_file(learner_.model(), masks_of_followed_run(level));
    return require_connection(level);
  }
  nn::PruneOptions method = method_of(options_);
  method.after_round = [&] {
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
    stop_if_asked(rank_.group, /*is_in_mid_pruning=*/true);
  };
  prune({.level = level},
        options_.like.empty() ? amount : counts_in(rank_.runtime, masks_of_followed_run(level)),
        method);
}

void Pruner::prune_to(double sparsity, const Position& position) {
  nn::PruneOptions method = method_of(options_);
  method.rounds = method.rounds.value_or(1);
  prune(position, nn::Sparsity{sparsity}, method);
  learner_.rule().apply_masks();
}

void Pruner::require_connection(int64_t level) const {
  if (task_.sample_shape && nn::is_connected(learner_.model(), task_.model, *task_.sample_shape))
    return;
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
             .declare_twin = task_.model,
             .sample_shape = task_.sample_shape.value_or(Shape())},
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
  data::Loader loader = training_loader(rank_, task_.train);
  loader.start({.shuffle = true, .key = key});
  learner_.compute_gradients(*loader.next(), key.with("dropout"));
  dist::note_phase(rank_.runtime, dist::Phase::kPruning);
}

}  // namespace coppice::app
