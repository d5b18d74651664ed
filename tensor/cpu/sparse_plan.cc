#include "tensor/cpu/sparse_plan.h"

#include <algorithm>
#include <numeric>

#include "tensor/cpu/context.h"

namespace coppice::cpu {
namespace {

// A block's planes should stay in the L1 cache; but its segments must be long enough to repay
// loading and storing their targets.
int64_t channels_per_block(int64_t channels, int64_t taps, int64_t targets, int64_t live) {
  constexpr int64_t kShortestSegment = 16;
  const int64_t fitting = taps == 1 ? 64 : 16;
  const int64_t repaying = kShortestSegment * targets * channels / std::max<int64_t>(live, 1);
  const int64_t blocks = std::max<int64_t>(channels / std::max(fitting, repaying), 1);
  return divide_up(channels, blocks);
}

}  // namespace

int64_t count_set_bits(std::span<const uint64_t> bits) {
  int64_t count = 0;
  for (const uint64_t word : bits) count += std::popcount(word);
  return count;
}

SparsePlan::SparsePlan(const Ledger& ledger, const ConvLayer& layer, SparseLayout layout,
                       std::span<const uint64_t> live)
    : layout_(std::move(layout)), sources_(count_set_bits(live)), places_(sources_.size()) {
  const bool is_forward = layout_.direction == Direction::kForward;
  const int64_t source_channels = layer.source(layout_.direction).channels;
  const int64_t parts = std::ssize(layout_.target_parts);
  const int64_t targets = layer.target(layout_.direction).channels * parts;
  const auto taps = static_cast<uint32_t>(layout_.taps.size());
  const auto inputs = static_cast<uint32_t>(layer.input.channels);
  const int64_t block_size =
      channels_per_block(source_channels, taps, targets, std::ssize(places_));
  std::vector<int64_t> part_of_tap;
  for (const SparseLayout::Tap& tap : layout_.taps) {
    part_of_tap.push_back(std::ranges::find(layout_.target_parts, tap.target) -
                          layout_.target_parts.begin());
  }
  // Calls body(place, segment, source) for each live weight. Segments count by block and target.
  const auto for_each_weight = [&](const auto& body) {
    for_each_set_bit(live, [&](uint32_t place) {
      const uint32_t in = place % inputs;
      const uint32_t tap = place / inputs % taps;
      const uint32_t out = place / inputs / taps;
      const uint32_t source = is_forward ? in : out;
      body(place,
           source / block_size * targets + (is_forward ? out : in) * parts + part_of_tap[tap],
           static_cast<uint32_t>(source * layout_.source.plane_floats + layout_.taps[tap].source));
    });
  };

  // A counting sort: first each segment's length, and then where its next weight goes.
  std::vector<uint32_t> counters(divide_up(source_channels, block_size) * targets);
  for_each_weight([&](uint32_t, int64_t segment, uint32_t) { ++counters[segment]; });
  std::vector<int64_t> order(targets);
  uint32_t listed = 0;
  for (int64_t first = 0; first < std::ssize(counters); first += targets) {
    // Segments of one length go together, so that the processor can guess where each loop ends.
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t target) { return counters[first + target]; });
    Block block{{std::ssize(segments_), 0}, {listed, 0}};
    for (const int64_t target : order) {
      const uint32_t length = std::exchange(counters[first + target], listed);
      listed += length;
      if (length == 0 && first > 0) continue;
      segments_.push_back({static_cast<uint32_t>(target / parts * layout_.target.plane_floats +
                                                 layout_.target_parts[target % parts]),
                           length});
    }
    block.segments.end = std::ssize(segments_);
    block.weights.end = listed;
    largest_block_ = std::max(largest_block_, block.weights.size());
    blocks_.push_back(block);
  }
  for_each_weight([&](uint32_t place, int64_t segment, uint32_t source) {
    const uint32_t index = counters[segment]++;
    places_[index] = place;
    sources_[index] = source;
  });
  entry_ = ledger.enter(Resource::kReservedBytes,
                        static_cast<int64_t>(places_.size() * 2 * sizeof(uint32_t) +
                                             segments_.size() * sizeof(Segment)));
}

}  // namespace coppice::cpu
