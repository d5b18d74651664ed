#include "autograd/random_state.h"

namespace coppice {

void RandomState::seek(Runtime& runtime, RandomKey key, int64_t first_sample) {
  // fill() takes a double, which holds 53 bits exactly, and unlike an upload it does not wait.
  // The key is mixed first, or small seeds would differ only in the bits that are dropped.
  position(runtime).select(0, 0).fill(static_cast<double>(key.with("ops").bits() >> 11));
  position_.select(0, 1).fill(static_cast<double>(first_sample));
  restart_draws();
}

RandomState RandomState::snapshot(Runtime& runtime) {
  RandomState copy = *this;
  copy.position_ = position(runtime).clone();
  return copy;
}

const Tensor& RandomState::position(Runtime& runtime) {
  if (!position_.is_defined()) {
    runtime.forbid_in_capture("is the first to draw random numbers");
    position_ = Tensor::zeros(runtime, {2}, {.dtype = DType::kInt64});
  }
  return position_;
}

}  // namespace coppice
