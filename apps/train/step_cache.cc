#include "apps/train/step_cache.h"

#include <algorithm>

#include "base/text.h"

namespace coppice::app {
namespace {

// Each holds a step's activations. An epoch needs three at most: the full batch, and its last two.
constexpr size_t kMostCaptures = 3;

}  // namespace

void StepCache::run(const data::Batch& batch, const Step& step) {
  const auto found = std::ranges::find(entries_, batch.global_size,
                                       [](const Entry& entry) { return entry.batch.global_size; });
  if (found == entries_.end()) {
    if (entries_.size() == kMostCaptures) entries_.pop_back();
    data::Batch fixed = batch;
    for (auto& [name, tensor] : fixed.tensors) tensor = tensor.clone(Purpose::kBatches);
    step(fixed);
    entries_.emplace_front(runtime_, std::move(fixed), step);
    return;
  }
  for (const auto& [name, fixed] : found->batch.tensors) {
    const Tensor& given = batch.tensors.at(name);
    if (given.shape() != fixed.shape()) {
      refuse_fmt(
          "--capture: the batch's '{}' was {}, and is {}. A capture needs fixed shapes, so leave "
          "the flag out.",
          name, fixed.shape(), given.shape());
    }
    fixed.copy_from(given);
  }
  entries_.splice(entries_.begin(), entries_, found);
  found->captured.replay();
  ++replays_;
}

}  // namespace coppice::app
