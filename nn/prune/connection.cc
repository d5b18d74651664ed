#include "nn/prune/connection.h"

#include <algorithm>
#include <cmath>

#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

// A layer with this many weights for each of its channels leaves few of them idle.
constexpr int64_t kAmpleWeightsAChannel = 4;
constexpr int kInputs = 4;

bool is_thin(const Shape& shape, int64_t live) {
  const int64_t channels = std::max(shape[0], shape.rank() > 1 ? shape[1] : 1);
  return live < std::min(shape.count(), kAmpleWeightsAChannel * channels);
}

Tensor positive_noise(Runtime& runtime, const Shape& shape, RandomKey key) {
  const std::vector<float> drawn = Initializer::uniform(0.5).draw(key, 0, shape.count());
  return (Variable(Tensor::from(runtime, shape, drawn)) + 1).value();
}

}  // namespace

bool is_connected(const Module& model, const std::function<std::unique_ptr<Module>()>& declare_twin,
                  const Shape& sample_shape) {
  const std::vector<Parameter> weights = prunable_parameters(model);
  const std::vector<int64_t> live = live_counts(weights);
  bool has_thin_layer = false;
  for (size_t i = 0; i < weights.size(); ++i)
    has_thin_layer |= is_thin(weights[i].shape(), live[i]);
  if (!has_thin_layer) return true;

  Runtime& runtime = weights.front().value().runtime();
  const NoGrad no_grad(runtime);
  const RandomKey key(0);
  const std::unique_ptr<Module> twin = declare_twin();
  twin->initialize(runtime, 0);
  twin->eval();
  const std::map<std::string, Parameter> copies = twin->named_parameters();
  for (const auto& [name, copy] :
       copies) {  // Shifts could drown a faint path, and scales hide one.
    if (copy.shape().rank() == 1) copy.value().fill(name.ends_with("bias") ? 0 : 1);
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    const Parameter& weight = weights[i];
    // Each layer about keeps the size of its input, so that a deep model does not overflow.
    const auto fan_in = static_cast<double>(std::max<int64_t>(live[i] / weight.shape()[0], 1));
    Variable values =
        Variable(positive_noise(runtime, weight.shape(), key.with(weight.name()))) / fan_in;
    if (weight.mask().is_defined())
      values = values * whole_of(weight, weight.mask().to(DType::kFloat32));
    copies.at(weight.name()).value().copy_from(values.value());
  }
  const auto output_for = [&](int input) {
    // Each is fainter than the last, since an activation such as ReLU6 may be saturated.
    const Tensor sample =
        (Variable(positive_noise(runtime, sample_shape, key.with(input))) * std::pow(1e-4, input))
            .value();
    return (*twin)(sample.contiguous(Layout::kChannelsLast)).value().to_vector<float>();
  };
  const std::vector<float> first = output_for(0);
  if (!std::ranges::all_of(first, [](float value) { return std::isfinite(value); })) return true;
  for (int input = 1; input < kInputs; ++input) {
    if (output_for(input) != first) return true;
  }
  return false;
}

}  // namespace coppice::nn
