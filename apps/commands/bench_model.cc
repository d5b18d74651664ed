#include "apps/commands/bench_model.h"

#include "apps/trainer/catalog.h"
#include "apps/trainer/weights.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/models/resnet.h"
#include "nn/prune/masks.h"
#include "nn/prune/weight_uses.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

constexpr int64_t kDefaultImageSize = 32;

// What does not fit is left for check_model() to explain.
void fit_to_file(nn::ModelSpec& spec, const nn::Module& model, const std::string& path) {
  Runtime runtime(cpu_device());
  const LazyTensors stored = open_weights(runtime, path).weights;
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  for (const auto& [name, weight] : model.named_parameters()) {
    const auto found = stored.find(name);
    if (!weight.is_prunable() || found == stored.end()) continue;
    const Shape& shape = found->second.shape;
    if (shape.rank() != weight.shape().rank() || shape.rank() < 2 || shape.count() == 0) continue;
    if (weight == weights.back()) spec.classes = shape[0];
    if (weight == weights.front() && spec.channels * shape[1] % weight.shape()[1] == 0) {
      spec.channels = spec.channels * shape[1] / weight.shape()[1];
    }
  }
}

std::map<std::string, int64_t> uses_of(const Options& options, const nn::ModelSpec& spec,
                                       const Extensions& extensions) {
  Runtime runtime(cpu_device());
  try {
    return nn::weight_uses(runtime, *declare_model(options, spec, extensions),
                           {1, spec.channels, spec.height, spec.width});
  } catch (const Error&) {
    return {};  // An app's model may not run without its weights. It can still be timed.
  }
}

}  // namespace

nn::ModelSpec bench_spec(const Options& options, const Extensions& extensions) {
  bool is_for_imagenet = options.model.starts_with("vit_") && options.model != "vit_mini_4";
  for (const int depth : nn::kResNetDepths) {
    is_for_imagenet |= options.model == fmt::format("resnet{}", depth) &&
                       nn::resnet_config(depth).family == nn::ResNetConfig::Family::kImageNet;
  }
  nn::ModelSpec spec{3, kDefaultImageSize, kDefaultImageSize, is_for_imagenet ? 1000 : 10};
  const ModelCard card = card_of(options);
  if (card.channels > 0) spec.channels = card.channels;
  if (card.has_image_size()) {
    spec.height = card.height;
    spec.width = card.width;
  }
  if (options.forward_only && card.val_crop_size > 0) spec.height = spec.width = card.val_crop_size;
  if (options.image_size) spec.height = spec.width = *options.image_size;
  if (const std::string& path = options.weights.empty() ? options.masks : options.weights;
      !path.empty()) {
    fit_to_file(spec, *declare_model(options, spec, extensions), path);
  }
  return spec;
}

StepWork work_of_step(const nn::Module& model, const Options& options, const nn::ModelSpec& spec,
                      const Extensions& extensions) {
  StepWork work;
  for (const nn::Parameter& parameter : model.parameters()) {
    (parameter.is_prunable() ? work.weights : work.unprunable_values) += parameter.shape().count();
  }
  for (const auto& [name, buffer] : model.buffers()) work.buffer_values += buffer.count();

  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  const std::vector<int64_t> live = nn::live_counts(weights);
  std::map<std::string, int64_t> uses = uses_of(options, spec, extensions);
  for (size_t i = 0; i < weights.size(); ++i) {
    // Backward has two products for each of forward's, but the images need no gradient.
    const int64_t products = options.forward_only ? 1 : (i == 0 ? 2 : 3);
    const auto each =
        static_cast<double>(2 * products * options.batch_size * uses[weights[i].name()]);
    work.remaining_weights += live[i];
    work.dense_flops += each * static_cast<double>(weights[i].shape().count());
    work.remaining_flops += each * static_cast<double>(live[i]);
  }
  return work;
}

}  // namespace coppice::app
