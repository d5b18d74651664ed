#include "apps/trainer/step_cache.h"

#include <algorithm>

namespace coppice::app {
namespace {

// Each holds a step's activations. An epoch needs three at most: the full batch, and its last two.
constexpr size_t kMostCaptures = 3;

}  // namespace

StepCache::StepCache(Runtime& runtime, const Shape& image_shape,
                     std::optional<int64_t> mixed_classes)
    : images_(Tensor::empty(runtime, image_shape,
                            {DType::kFloat32, Layout::kChannelsLast, Purpose::kBatches})),
      labels_(Tensor::empty(
          runtime, mixed_classes ? Shape{image_shape[0], *mixed_classes} : Shape{image_shape[0]},
          {.dtype = mixed_classes ? DType::kFloat32 : DType::kInt64,
           .purpose = Purpose::kBatches})) {}

void StepCache::run(const Shard& shard, const Step& step) {
  const int64_t rows = shard.labels.size(0);
  const Shard fixed{images_.slice(0, 0, rows), labels_.slice(0, 0, rows), shard.global_size};
  fixed.images.copy_from(shard.images);
  fixed.labels.copy_from(shard.labels);

  const auto found = std::ranges::find(entries_, shard.global_size, &Entry::global_size);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    found->step.replay();
    ++replays_;
    return;
  }
  if (entries_.size() == kMostCaptures) entries_.pop_back();
  step(fixed);
  entries_.emplace_front(images_.runtime(), shard.global_size, [&] { step(fixed); });
}

}  // namespace coppice::app
