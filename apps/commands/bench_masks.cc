#include "apps/commands/bench_masks.h"

#include <algorithm>
#include <cmath>

#include "autograd/ops/ops.h"
#include "nn/prune/masks.h"

namespace coppice::app {
namespace {

// Pruned to 90% and to 95% on Fashion-MNIST, a layer of resnet20 has a density of about
// exp(-t fan_in^0.7), for one t. That is what a threshold leaves of Laplace weights of this scale.
double laplace_scale(const Shape& shape) {
  const int64_t fan_in = shape.count() / std::max<int64_t>(shape[0], 1);
  return 2 * std::pow(static_cast<double>(std::max<int64_t>(fan_in, 1)), -0.7);
}

}  // namespace

void imitate_trained_weights(const nn::Module& model, RandomKey key) {
  for (const nn::Parameter& weight : nn::prunable_parameters(model)) {
    const Range held = weight.held();
    // Within (-1, 1), so that the logarithm is finite.
    const std::vector<float> drawn =
        nn::Initializer::uniform(1 - 0x1p-23).draw(key.with(weight.name()), held.begin, held.end);
    const Variable uniform = Tensor::from(weight.value().runtime(), {held.size()}, drawn);
    const Variable size = abs(uniform);
    const Variable sign = uniform / maximum(size, 0x1p-30);
    weight.value().flat().copy_from((sign * log(1 - size) * laplace_scale(weight.shape())).value());
  }
}

}  // namespace coppice::app
