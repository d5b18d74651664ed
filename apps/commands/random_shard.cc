#include "apps/commands/random_shard.h"

#include "apps/trainer/sharding.h"
#include "tensor/random.h"

namespace coppice::app {

Shard random_shard(const Rank& rank, const nn::ModelSpec& spec) {
  const int64_t batch_size = rank.options.batch_size;
  const data::Sampler sampler(batch_size, batching_of(rank));
  const int64_t rows = sampler.own_places(0).size();
  const Tensor images = Tensor::empty(rank.runtime, {rows, spec.channels, spec.height, spec.width},
                                      {DType::kFloat32, Layout::kChannelsLast, Purpose::kBatches});
  Random random(RandomKey(rank.options.seed).with("noise"), rank.group.rank());
  std::vector<float> pixels(images.count());
  for (float& pixel : pixels) pixel = random.normal();
  images.flat().write_bytes(pixels.data(), images.bytes());
  std::vector<int64_t> labels(rows);
  for (int64_t& label : labels) label = random.below(spec.classes);
  return {images, Tensor::from(rank.runtime, {rows}, labels), batch_size};
}

}  // namespace coppice::app
