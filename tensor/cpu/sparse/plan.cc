#include "tensor/cpu/sparse/plan.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>

#include "tensor/cpu/kernels/context.h"
#include "tensor/cpu/winograd/loops.h"
#include "tensor/cpu/winograd/winograd.h"

namespace coppice::cpu {
namespace {

// Calls body(index) for each bit that is set.
template <class Body>
void for_each_set_bit(std::span<const uint64_t> bits, const Body& body) {
  for (size_t word = 0; word < bits.size(); ++word) {
    for (uint64_t rest = bits[word]; rest != 0; rest &= rest - 1) {
      body(static_cast<uint32_t>(word * 64 + std::countr_zero(rest)));
    }
  }
}

int64_t count_set_bits(std::span<const uint64_t> bits) {
  int64_t count = 0;
  for (const uint64_t word : bits) count += std::popcount(word);
  return count;
}

// A block's planes should stay in the L1 cache; but its segments must be long enough to repay
// loading and storing their targets.
int64_t channels_per_block(int64_t channels, int64_t taps, int64_t targets, int64_t live) {
  constexpr int64_t kShortestSegment = 16;
  const int64_t fitting = taps == 1 ? 64 : 16;
  const int64_t repaying = kShortestSegment * targets * channels / std::max<int64_t>(live, 1);
  const int64_t blocks = std::max<int64_t>(channels / std::max(fitting, repaying), 1);
  return divide_up(channels, blocks);
}

// The cost model, in units of one multiplication of a dense layer. The costs were fitted to the
// ResNets' layers on AVX2. A change here changes the bits of pruned runs.
constexpr double kDenseActivation = 8;
constexpr double kPointOfSquare = 12.5;
constexpr double kPointOfFilter = 25;
constexpr double kSparseMultiplication = 1.45;
constexpr double kSlotCopy = 16;
constexpr double kInterleavedSlotCopy = 8;
constexpr double kLiveWeight = 240;

double dense_cost(const ConvLayer& layer) {
  const auto inputs = static_cast<double>(layer.input.channels);
  const auto outputs = static_cast<double>(layer.output.channels);
  if (winograd::suits(layer)) {
    const auto squares = static_cast<double>(winograd::squares_in(layer.output));
    return kPoints * ((squares + kPointOfFilter) * inputs * outputs +
                      kPointOfSquare * squares * (inputs + outputs));
  }
  return static_cast<double>(layer.output_pixels()) * static_cast<double>(layer.weights()) +
         kDenseActivation *
             static_cast<double>(elements_in(layer.input) + elements_in(layer.output));
}

double sparse_cost(const ConvLayer& layer, const SparseLayout& layout, double live) {
  const auto slots = [](const Window& window, const Images& images) {
    return static_cast<double>(images.channels * window.rows.slots * window.columns.slots);
  };
  const double copies = slots(layout.source, layer.source(layout.direction)) +
                        slots(layout.target, layer.target(layout.direction));
  const double multiplications = live * layout.patching.height * layout.patching.width;
  const auto patches = static_cast<double>(layout.groups(layer.input.count) * layout.lanes);
  const double copy = layer.input.is_interleaved ? kInterleavedSlotCopy : kSlotCopy;
  return patches * (kSparseMultiplication * multiplications + copy * copies) + kLiveWeight * live;
}

// Whether a layer with so many live weights should run sparse. It is a formula and not a stopwatch,
// because the two ways round differently, and a run must repeat bit for bit.
bool is_sparse_faster(const ConvLayer& layer, const SparseLayout& layout, int64_t live) {
  return sparse_cost(layer, layout, static_cast<double>(live)) < dense_cost(layer);
}

// Past these, a cache starts afresh. ResNet-152 has 156 masks.
constexpr size_t kMostMasks = 1024;
constexpr size_t kMostPlansOfAMask = 8;

}  // namespace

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

const SparsePlan* SparsePlanner::plan(const ConvLayer& layer, Direction direction,
                                      const View& mask) {
  if (!mask || layer.input.count == 0) return nullptr;
  MaskCache& cache = refresh(mask);
  const auto& [stride, padding, dilation, groups] = layer.geometry;
  const Key key = {static_cast<int64_t>(direction),
                   layer.input.count,
                   layer.input.height,
                   layer.input.width,
                   layer.input.channels,
                   layer.weight.count,
                   layer.weight.height,
                   layer.weight.width,
                   stride[0],
                   stride[1],
                   padding[0],
                   padding[1],
                   dilation[0],
                   dilation[1],
                   groups,
                   layer.input.is_interleaved};
  if (const auto found = cache.plans.find(key); found != cache.plans.end())
    return found->second.get();

  std::unique_ptr<SparsePlan> made;
  auto layout = SparseLayout::of(layer, direction, context_.loops.lanes);
  if (layout && (layer.input.is_interleaved || is_sparse_faster(layer, *layout, cache.live))) {
    made = std::make_unique<SparsePlan>(context_.ledger, layer, std::move(*layout), cache.bits);
  }
  if (cache.plans.size() >= kMostPlansOfAMask) cache.plans.clear();
  return (cache.plans[key] = std::move(made)).get();
}

bool SparsePlanner::prefers_sparse(const ConvLayer& layer, const View& mask) {
  const int lanes = context_.loops.lanes;
  const auto forward = SparseLayout::of(layer, Direction::kForward, lanes);
  return forward && is_sparse_faster(layer, *forward, refresh(mask).live) &&
         SparseLayout::of(layer, Direction::kBackward, lanes);
}

SparsePlanner::MaskCache& SparsePlanner::refresh(const View& mask) {
  if (masks_.size() >= kMostMasks && !masks_.contains(mask.data)) masks_.clear();
  MaskCache& cache = masks_[mask.data];
  const int64_t words = divide_up(mask.count(), 64);
  if (std::ssize(cache.bits) != words) {
    cache = {.bits = std::vector<uint64_t>(words),
             .entry = context_.ledger.enter(Resource::kReservedBytes, words * 8)};
  }
  std::atomic<bool> has_changed = false;
  context_.for_each_range(mask.count(), 4 * kTileElements, [&](int64_t begin, int64_t end) {
    if (!context_.loops.sparse->update_bits(mask.as<bool>() + begin, end - begin,
                                            &cache.bits[begin / 64]))
      has_changed = true;
  });
  if (has_changed) {
    cache.plans.clear();
    cache.live = count_set_bits(cache.bits);
  }
  return cache;
}

}  // namespace coppice::cpu
