#include "tensor/cpu/sparse_planner.h"

#include <atomic>

#include "tensor/cpu/sparse_rule.h"

namespace coppice::cpu {
namespace {

// Past these, a cache starts afresh. ResNet-152 has 156 masks.
constexpr size_t kMostMasks = 1024;
constexpr size_t kMostPlansOfAMask = 8;

}  // namespace

const SparsePlan* SparsePlanner::plan(const ConvLayer& layer, Direction direction,
                                      const View& mask) {
  if (!mask || layer.input.count == 0) return nullptr;
  Known& known = refresh(mask);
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
                   groups};
  if (const auto found = known.plans.find(key); found != known.plans.end())
    return found->second.get();

  std::unique_ptr<SparsePlan> made;
  auto layout = SparseLayout::of(layer, direction, context_.loops.sparse->lanes);
  if (layout && is_faster_sparse(layer, *layout, count_set_bits(known.bits))) {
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
    known = {.bits = std::vector<uint64_t>(words),
             .entry = context_.ledger.enter(Resource::kReservedBytes, words * 8)};
  }
  std::atomic<bool> has_changed = false;
  context_.for_each_range(mask.count(), 4 * kTileElements, [&](int64_t begin, int64_t end) {
    if (!context_.loops.sparse->update_bits(mask.as<bool>() + begin, end - begin,
                                            &known.bits[begin / 64]))
      has_changed = true;
  });
  if (has_changed) known.plans.clear();
  return known;
}

}  // namespace coppice::cpu
