#include "tensor/cpu/sparse_planner.h"

#include <atomic>

#include "tensor/cpu/tune.h"
#include "tensor/cpu/winograd.h"

namespace coppice::cpu {
namespace {

// Past these, a cache starts afresh. ResNet-152 has 156 masks.
constexpr size_t kMostMasks = 1024;
constexpr size_t kMostPlansOfAMask = 8;

// Costs are in the time of one multiplication of a dense layer. They were fitted to the ResNets'
// layers on AVX2.
constexpr double kSparseMultiplication = 1.5;
constexpr double kSlotCopy = 6;
constexpr double kPointTransform = 6;

double dense_cost(const ConvLayer& layer) {
  const auto inputs = static_cast<double>(layer.input.channels);
  const auto outputs = static_cast<double>(layer.output.channels);
  if (!winograd::suits(layer)) return static_cast<double>(layer.output_pixels()) * static_cast<double>(layer.weights());
  const auto squares = static_cast<double>(winograd::squares_in(layer.output));
  return kPoints * (squares * inputs * outputs + kPointTransform * (squares * (inputs + outputs) + inputs * outputs));
}

double sparse_cost(const ConvLayer& layer, const SparseLayout& layout, int64_t live) {
  const auto slots = [](const Window& window, const Images& images) {
    return static_cast<double>(images.channels * window.rows.slots * window.columns.slots);
  };
  const double copies = slots(layout.source, layer.source(layout.direction)) + slots(layout.target, layer.target(layout.direction));
  const auto multiplications = static_cast<double>(live * layout.patching.height * layout.patching.width);
  return static_cast<double>(layout.groups(layer.input.count) * layout.lanes) * (kSparseMultiplication * multiplications + kSlotCopy * copies);
}

}  // namespace

const SparsePlan* SparsePlanner::plan(const ConvLayer& layer, Direction direction, const View& mask) {
  if (!mask || layer.input.count == 0) return nullptr;
  Known& known = refresh(mask);
  const auto& [stride, padding, dilation, groups] = layer.geometry;
  const Key key = {static_cast<int64_t>(direction), layer.input.count, layer.input.height, layer.input.width, layer.input.channels,
                   layer.weight.count, layer.weight.height, layer.weight.width, stride[0], stride[1], padding[0], padding[1], dilation[0], dilation[1], groups};
  if (const auto found = known.plans.find(key); found != known.plans.end()) return found->second.get();

  std::unique_ptr<SparsePlan> made;
  auto layout = SparseLayout::of(layer, direction, context_.loops.sparse->lanes);
  if (layout && (TUNE(FORCE, 0) || sparse_cost(layer, *layout, count_set_bits(known.bits)) < dense_cost(layer))) {
    made = std::make_unique<SparsePlan>(context_.ledger, layer, std::move(*layout), known.bits);
  }
  if (known.plans.size() >= kMostPlansOfAMask) known.plans.clear();
  return (known.plans[key] = std::move(made)).get();
}

SparsePlanner::Known& SparsePlanner::refresh(const View& mask) {
  if (masks_.size() >= kMostMasks && !masks_.contains(mask.data)) masks_.clear();
  Known& known = masks_[mask.data];
  const int64_t words = divide_up(mask.count(), 64);
  if (std::ssize(known.bits) != words) {
    known = {.bits = std::vector<uint64_t>(words), .entry = context_.ledger.enter(Resource::kReservedBytes, words * 8)};
  }
  std::atomic<bool> has_changed = false;
  context_.for_each_range(mask.count(), 4 * kTileElements, [&](int64_t begin, int64_t end) {
    if (!context_.loops.sparse->update_bits(mask.as<bool>() + begin, end - begin, &known.bits[begin / 64])) has_changed = true;
  });
  if (has_changed) known.plans.clear();
  return known;
}

}  // namespace coppice::cpu
