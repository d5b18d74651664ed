#include "autograd/generator.h"

#include "tensor/random.h"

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

}  // namespace coppice
