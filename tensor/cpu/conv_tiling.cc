#include "tensor/cpu/conv_tiling.h"

#include <algorithm>

#include "tensor/cpu/partial_sums.h"

namespace coppice::cpu {
namespace {

constexpr int64_t kChannelsPerTile = 64;  // The widest block that oneDNN's kernels use.
constexpr int64_t kLeastPixelsPerTile = 384;
constexpr int64_t kLeastMultiplicationsPerTile = int64_t{1} << 23;

}  // namespace

ConvTiling::ConvTiling(const onednn::ConvProblem& problem) : whole(problem) {
  const int64_t pixels = whole.images * whole.output[0] * whole.output[1];
  const int64_t weights =
      whole.out_channels * whole.weight_pitch * whole.kernel[0] * whole.kernel[1];
  const int64_t activations = pixels * whole.out_channels +
                              whole.images * whole.input[0] * whole.input[1] * whole.in_channels;
  const int64_t channels =
      whole.pass == onednn::Pass::kBackwardInput ? whole.in_channels : whole.out_channels;

  by_channels = whole.groups == 1 && channels >= 2 * kChannelsPerTile && 4 * weights > activations;
  if (by_channels) {
    extent = channels;
    step = kChannelsPerTile * tiles_up_to(channels / kChannelsPerTile / 8);
    return;
  }
  int64_t most =
      std::min(pixels / kLeastPixelsPerTile, pixels * weights / kLeastMultiplicationsPerTile);
  if (whole.pass == onednn::Pass::kBackwardWeight) {
    most =
        std::min({most, PartialSums::kMostParts, std::max<int64_t>(activations / weights / 4, 2)});
  }
  extent = whole.images;
  step = divide_up(extent, tiles_up_to(most));
}

onednn::ConvProblem ConvTiling::tile(int64_t index) const {
  onednn::ConvProblem part = whole;
  int64_t& channels =
      whole.pass == onednn::Pass::kBackwardInput ? part.in_channels : part.out_channels;
  (by_channels ? channels : part.images) = std::min(step, extent - index * step);
  return part;
}

}  // namespace coppice::cpu
