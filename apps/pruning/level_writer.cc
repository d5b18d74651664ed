#include "apps/pruning/level_writer.h"

#include "apps/run/model_card.h"
#include "apps/run/tables.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/fsdp/whole_tensors.h"
#include "nn/prune/masks.h"
#include "nn/prune/sparse_state.h"
#include "nn/prune/zeros.h"
#include "tensor/safetensors.h"

namespace coppice::app {

LevelResult LevelWriter::save(int64_t level, const EpochFigures& figures, double seconds,
                              const Learner& learner) {
  const nn::Module& model = learner.model();
  const nn::Density density = nn::density_of(model);
  LevelResult result{.level = level,
                     .sparsity = density.sparsity(),
                     .remaining_weights = density.live,
                     .train_loss = figures.train.scores.loss(),
                     .eval_loss = figures.test.loss(),
                     .seconds = seconds,
                     .validation_top1 = figures.validation ? figures.validation->metric(0) : -1};
  for (size_t i = 0; i < task_.metrics.size(); ++i)
    result.metrics.push_back(figures.test.metric(i));
  // Under FSDP, every rank has a part in each tensor that the leader writes.
  const auto whole = [&](const NamedTensors& state) {
    return dist::whole_tensors(state, model, rank_.group);
  };
  const auto save_file = [&](const char* name, const LazyTensors& tensors,
                             const SafetensorsMetadata& metadata) {
    if (rank_.is_leader())
      return RunFolder(rank_.run_folder()).save_in_level(level, name, tensors, metadata);
    write_safetensors(nullptr, tensors);
    return std::string();
  };
  const auto save_model = [&](const char* name) {
    const nn::SparseState state{whole(model.state_dict()), whole(nn::masks_of(model))};
    ModelCard card = task_.card;
    card.pruned = nn::zero_runs_of(state);
    return save_file(name, state.weights, metadata_of(card));
  };
  // First, so that weights are never found without them.
  save_file("masks", whole(nn::masks_of(model)), {});
  result.weights_sha256 = save_model("model");
  if (const nn::MovingAverage* average = learner.rule().average()) {
    average->lend_to_model([&] { result.ema_sha256 = save_model("model_ema"); });
  }
  list_layers(level, model);
  return result;
}

void LevelWriter::list_layers(int64_t level, const nn::Module& model) {
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  const std::vector<int64_t> live = nn::live_counts(weights);
  if (!rank_.is_leader()) return;
  if (!uses_) uses_ = count_weight_uses(task_);
  std::vector<LayerResult> layers;
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::string& name = weights[i].name();
    layers.push_back({name, weights[i].shape().count(), live[i], (*uses_)[name]});
  }
  replace_file(RunFolder(rank_.run_folder()).layers_path(level), layers_csv(layers));
}

void LevelWriter::copy_levels(const RunFolder& parent, int64_t last_level) const {
  if (!rank_.is_leader()) return;
  for (int64_t level = 0; level <= last_level; ++level)
    RunFolder(rank_.run_folder()).copy_level(parent, level);
  rank_.console.print(fmt::format("Branching after level {} of {}", last_level, parent.path()));
}

}  // namespace coppice::app
