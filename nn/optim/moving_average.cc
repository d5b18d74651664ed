#include "nn/optim/moving_average.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice::nn {
namespace {

// Unlike state_dict(), this lists a shared parameter once.
NamedTensors distinct_tensors(const Module& model) {
  NamedTensors tensors = model.buffers();
  for (const Parameter& parameter : model.parameters())
    tensors[parameter.name()] = parameter.value();
  return tensors;
}

}  // namespace

MovingAverage::MovingAverage(const Module& model) : model_(model) {
  for (const auto& [name, tensor] : distinct_tensors(model)) {
    averages_[name] = tensor.clone(Purpose::kOptimizer);
  }
  if (averages_.empty()) fail("MovingAverage: the model has nothing to average");
}

void MovingAverage::update(double decay) {
  if (!(decay >= 0 && decay <= 1)) {
    refuse_fmt("MovingAverage: the decay must be in [0, 1], not {}", decay);
  }
  NamedTensors masks;
  for (const Parameter& parameter : model_.parameters()) {
    if (parameter.mask().is_defined()) masks[parameter.name()] = parameter.mask().flat();
  }
  Runtime& runtime = averages_.begin()->second.runtime();
  const Tensor keep = Tensor::full(runtime, {}, decay, {DType::kFloat64});
  kernel::BlendStep call{.keep = keep};
  for (const auto& [name, tensor] : distinct_tensors(model_)) {
    const Tensor& average = averages_.at(name);
    if (is_floating(tensor.dtype())) {
      call.updates.push_back(
          {.weight = average.flat(), .grad = tensor.flat(), .mask = masks[name]});
      average.mark_changed();
    } else {
      average.copy_from(tensor);
    }
  }
  runtime.launch(std::move(call));
}

void MovingAverage::apply_masks() const {
  for (const Parameter& parameter : model_.parameters()) {
    parameter.zero_pruned(averages_.at(parameter.name()));
  }
}

const NamedTensors& MovingAverage::state_dict() const {
  apply_masks();
  return averages_;
}

void MovingAverage::lend_to_model(const std::function<void()>& use) const {
  swap_with_model();
  try {
    use();
  } catch (...) {
    close_quietly([&] { swap_with_model(); });
    throw;
  }
  swap_with_model();
}

// In place, so that captured steps stay valid.
void MovingAverage::swap_with_model() const {
  for (const auto& [name, tensor] : distinct_tensors(model_)) {
    const Tensor spare = tensor.clone();
    tensor.copy_from(averages_.at(name));
    averages_.at(name).copy_from(spare);
  }
  // A mask may be newer than the last update.
  for (const Parameter& parameter : model_.parameters()) parameter.apply_mask();
}

}  // namespace coppice::nn
