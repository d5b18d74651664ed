#include "autograd/random_state.h"

#include <utility>

#include "autograd/modes.h"

namespace coppice {

Draw RandomState::draw(Runtime& runtime, std::string_view layer) {
  if (position_.is_defined()) {
    return {RandomKey(uses_[std::string(layer)]++).with(layer).bits(), position_.clone()};
  }
  if (const std::shared_ptr<Generator> generator = generator_.lock()) return generator->draw(layer);
  if (!without_a_model_) {
    runtime.forbid_in_capture("is the first to draw random numbers");
    without_a_model_.emplace(runtime);
  }
  return without_a_model_->draw(layer);
}

std::weak_ptr<Generator> RandomState::use(std::weak_ptr<Generator> generator) {
  return std::exchange(generator_, std::move(generator));
}

void RandomState::seek(Runtime& runtime, RandomKey key, int64_t first_sample) {
  // fill() takes a double, which holds 53 bits exactly, and unlike an upload it does not wait.
  // The key is mixed first, or small seeds would differ only in the bits that are dropped.
  position(runtime).select(0, 0).fill(static_cast<double>(key.with("ops").bits() >> 11));
  position_.select(0, 1).fill(static_cast<double>(first_sample));
  restart_draws();
}

const Tensor& RandomState::position(Runtime& runtime) {
  if (!position_.is_defined()) {
    runtime.forbid_in_capture("is the first to draw random numbers");
    position_ = Tensor::zeros(runtime, {2}, {.dtype = DType::kInt64});
  }
  return position_;
}

Draw next_draw(Runtime& runtime, std::string_view layer) {
  const DrawHook& hook = runtime.state<AutogradModes>().draw;
  return hook ? hook(layer) : runtime.state<RandomState>().draw(runtime, layer);
}

}  // namespace coppice
