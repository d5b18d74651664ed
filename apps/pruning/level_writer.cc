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
namespace {

int64_t count_unprunable(const nn::Module& model) {
  int64_t count = 0;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (!parameter.is_prunable()) count += parameter.shape().count();
  }
  return count;
}

}  // namespace

LevelResult LevelWriter::save(int64_t level, const EpochFigures& figures, double seconds,
                              const Learner& learner) {
  const nn::Module& model = learner.model();
  const std::vector<LayerResult> layers =
      layers_of(model, nn::live_counts(nn::prunable_parameters(model)));
  LevelResult result = size_from(layers, model);
  result.level = level;
  result.train_loss = rank_.options.epochs > 0 ? figures.train.scores.loss() : NAN;
  result.eval_loss = figures.test.loss();
  result.seconds = seconds;
  result.samples_per_second = figures.train.samples_per_second;
  if (figures.validation) result.validation_top1 = figures.validation->metric(0);
  for (size_t i = 0; i < task_.metrics.size(); ++i) {
    result.metrics.push_back(figures.test.metric(i));
  }
  // Under FSDP, every rank has a part in each tensor that the leader writes.
  const auto whole = [&](const NamedTensors& state) {
    return dist::whole_tensors(state, model, rank_.group);
  };
  const auto save_file = [&](const char* name, const LazyTensors& tensors,
                             const SafetensorsMetadata& metadata) {
    if (rank_.is_leader()) {
      return RunFolder(rank_.run_folder()).save_in_level(level, name, tensors, metadata);
    }
    write_safetensors(nullptr, tensors);
    return std::string();
  };
  const auto save_model = [&](const char* name) {
    const nn::SparseState state{whole(model.state_dict()), whole(nn::masks_of(model))};
    ModelCard card = task_.card;
    card.pruned = nn::zero_runs_of(state);
    card.kept_channels = learner.channels();
    return save_file(name, rank_.options.compact ? nn::in_compact_form(state) : state.weights,
                     metadata_of(card));
  };
  if (!rank_.options.compact) {
    // First, so that weights are never found without them.
    save_file("masks", whole(nn::masks_of(model)),
              learner.channels().empty() ? SafetensorsMetadata()
                                         : metadata_of({.kept_channels = learner.channels()}));
  } else if (rank_.is_leader()) {
    RunFolder(rank_.run_folder()).remove_masks(level);
  }
  result.weights_sha256 = save_model("model");
  if (const nn::MovingAverage* average = learner.rule().average()) {
    average->lend_to_model([&] { result.ema_sha256 = save_model("model_ema"); });
  }
  if (rank_.is_leader()) {
    replace_file(RunFolder(rank_.run_folder()).layers_path(level), layers_csv(layers));
  }
  return result;
}

LevelResult LevelWriter::size_of_channels(const nn::Module& model) {
  std::vector<int64_t> counts;
  for (const nn::Parameter& weight : nn::prunable_parameters(model)) {
    counts.push_back(weight.shape().count());
  }
  return size_from(layers_of(model, counts), model);
}

std::vector<LayerResult> LevelWriter::layers_of(const nn::Module& model,
                                                const std::vector<int64_t>& live) {
  if (!rank_.is_leader()) return {};
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  if (!uses_) uses_ = count_weight_uses(task_);
  const nn::Shapes dense = task_.model()->shapes();
  std::vector<LayerResult> layers;
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::string& name = weights[i].name();
    layers.push_back({name, dense.at(name).count(), live[i], (*uses_)[name]});
  }
  return layers;
}

LevelResult LevelWriter::size_from(const std::vector<LayerResult>& layers,
                                   const nn::Module& model) {
  nn::Density density;
  for (const LayerResult& layer : layers) {
    density.live += layer.remaining_weights;
    density.total += layer.weights;
  }
  return {.sparsity = density.sparsity(),
          .remaining_weights = density.live,
          .remaining_flops = remaining_flops_of(layers),
          .parameters = density.live + count_unprunable(model)};
}

void LevelWriter::complete(std::vector<LevelResult>& levels) const {
  for (LevelResult& row : levels) {
    if (row.parameters > 0 || !rank_.is_leader()) continue;
    row.parameters = row.remaining_weights + count_unprunable(*task_.model());
    row.remaining_flops =
        remaining_flops_of(read_layers(RunFolder(rank_.run_folder()).layers_path(row.level)));
  }
}

void LevelWriter::copy_levels(const RunFolder& parent, int64_t last_level) const {
  if (!rank_.is_leader()) return;
  for (int64_t level = 0; level <= last_level; ++level) {
    RunFolder(rank_.run_folder()).copy_level(parent, level);
  }
  rank_.console.print(fmt::format("Branching after level {} of {}", last_level, parent.path()));
}

}  // namespace coppice::app
