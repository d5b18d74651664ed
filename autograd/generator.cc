#include "autograd/generator.h"

#include <utility>

#include "autograd/modes.h"
#include "tensor/types/random.h"

namespace coppice {
namespace {

// The first two are a Draw's position.
enum Counter { kNextDraw, kFirstSample, kStartOfStep, kCounters };

// Far more than a shard makes.
constexpr int64_t kDrawsInAStep = int64_t{1} << 24;

}  // namespace

Generator::Generator(Runtime& runtime)
    : state_(Tensor::zeros(runtime, {kCounters}, {.dtype = DType::kInt64})) {}

void Generator::seed(uint64_t seed) {
  // fill() takes a double, which holds 53 bits exactly.
  state_.fill(static_cast<double>(RandomKey(seed).with("generator").bits() >> 11));
  state_.select(0, kFirstSample).fill(0);
}

Draw Generator::draw(std::string_view layer) {
  Draw draw{RandomKey(shard_).with(layer).bits(), state_.slice(0, 0, kStartOfStep).clone()};
  advance(kNextDraw, 1);
  return draw;
}

void Generator::begin_shard(int64_t shard) {
  shard_ = shard;
  state_.select(0, kNextDraw).copy_from(state_.select(0, kStartOfStep));
}

void Generator::next_step() { advance(kStartOfStep, kDrawsInAStep); }

void Generator::advance(int64_t counter, int64_t distance) const {
  state_.select(0, counter)
      .add_in_place(
          Tensor::full(state_.runtime(), {}, static_cast<double>(distance), {DType::kInt64}));
}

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
