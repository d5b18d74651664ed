#include "tensor/cpu/sparse/convolution.h"

#include <optional>
#include <utility>

#include "tensor/cpu/kernels/context.h"

namespace coppice::cpu {
namespace {

// The pixels of a pointwise layer have no neighbours. As one long row, they leave only one patch
// partly filled.
ConvLayer flattened(ConvLayer layer) {
  if (!layer.is_pointwise() || layer.input.count == 0) return layer;
  for (Images* images : {&layer.input, &layer.output}) {
    images->width *= std::exchange(images->count, 1) * std::exchange(images->height, 1);
  }
  return layer;
}

// Prefetches roughly the pixels of the group of patches from `first` on.
Prefetcher prefetcher_for(const SparseLayout& layout, const Images& images, const Window& window,
                          int64_t first) {
  const Patching& patching = layout.patching;
  if (patching.across > layout.lanes) return {};
  return prefetch_bands(images,
                        {first / patching.across, divide_up(first + layout.lanes, patching.across)},
                        patching.down, window.rows.step);
}

const float* live_values(Context& context, const SparsePlan& plan, const Images& weight) {
  const std::vector<uint32_t>& places = plan.places();
  auto* values = context.operand_scratch.get<float>(std::ssize(places));
  context.for_each_range(std::ssize(places), kTileElements / 4, [&](int64_t begin, int64_t end) {
    const auto copy = [&](const auto* all) {
      for (int64_t i = begin; i < end; ++i) values[i] = all[places[i]];
    };
    weight.is_bf16 ? copy(static_cast<const BFloat16*>(weight.data))
                   : copy(static_cast<const float*>(weight.data));
  });
  return values;
}

void spread_live_values(Context& context, const SparsePlan& plan, const float* values,
                        const Images& weight) {
  const std::vector<uint32_t>& places = plan.places();
  auto* all = static_cast<float*>(weight.data);
  context.for_each_range(elements_in(weight), kTileElements, [&](int64_t begin, int64_t end) {
    std::fill(all + begin, all + end, 0.0F);
  });
  context.for_each_range(std::ssize(places), kTileElements / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) all[places[i]] = values[i];
  });
}

// Computes the target of `applied` from its source and weight, and the weight of `correlated` from
// its two sides. Either may be missing. If both are given, they have the same source.
void run_pass(Context& context, const SparsePlan& plan, const std::optional<ConvLayer>& applied,
              const std::optional<ConvLayer>& correlated) {
  const SparseLoops& loops = *context.loops.sparse;
  const SparseLayout& layout = plan.layout();
  const Patching& patching = layout.patching;
  const ConvLayer& layer = applied ? *applied : *correlated;
  const Images& source = layer.source(layout.direction);
  const Images& target = layer.target(layout.direction);
  const float* zeros = context.zeros(std::max(source.channels, target.channels));
  const float* values = applied ? live_values(context, plan, applied->weight) : nullptr;
  const int64_t live_grads = correlated ? std::ssize(plan.places()) : 0;
  const Range groups{0, layout.groups(source.count)};
  const PartialSums partials(context, groups.size(), live_grads);

  // A worker's scratch: the source's planes, the target's, and room for the loops.
  const int64_t target_at = source.channels * layout.source.plane_floats;
  const int64_t spare_at = target_at + target.channels * layout.target.plane_floats;
  const int64_t spare = std::max(target.channels, (plan.largest_block() + 3) * layout.lanes);
  const auto do_group = [&](int64_t patch, float* scratch, float* grads) {
    const Planes from{scratch, int64_t{layout.source.columns.slots} * layout.lanes};
    const Planes to{scratch + target_at, int64_t{layout.target.columns.slots} * layout.lanes};
    // Each copy fetches what the next one will need.
    const Prefetcher next_source =
        prefetcher_for(layout, source, layout.source, patch + layout.lanes);
    const Prefetcher next_target =
        applied ? prefetcher_for(layout, target, layout.target, patch) : next_source;
    loops.gather(
        source, patching, layout.source, patch, zeros, from.data,
        correlated ? prefetcher_for(layout, correlated->input, layout.target, patch) : next_target);
    if (correlated) {
      loops.gather(correlated->input, patching, layout.target, patch, zeros, to.data, next_target);
      plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool) {
        loops.correlate(patching, block, from, to, scratch + spare_at, grads + first_weight);
      });
    }
    if (!applied) return;
    plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool is_first) {
      loops.multiply(patching, block, values + first_weight, from, !is_first, to);
    });
    loops.scatter(to.data, patching, layout.target, patch, scratch + spare_at, target, next_source);
  };

  const int64_t parts = correlated ? partials.count() : std::min(groups.size(), kMostRunsOfTiles);
  context.for_each_with_scratch(parts, spare_at + spare, [&](int64_t part, float* scratch) {
    std::fill_n(partials[part], live_grads, 0.0F);
    const Range own = groups.part(part, parts);
    for (int64_t group = own.begin; group < own.end; ++group)
      do_group(group * layout.lanes, scratch, partials[part]);
  });
  if (!correlated) return;
  partials.add_into(partials[0]);
  spread_live_values(context, plan, partials[0], correlated->weight);
}

}  // namespace

bool SparseConvolution::suits(const ConvCall& call) {
  plan_ = planner_.plan(flattened(call.layer), call.direction(), call.mask);
  return plan_ != nullptr;
}

void SparseConvolution::run(const ConvCall& call) {
  const ConvLayer layer = flattened(call.layer);
  if (call.pass == Pass::kBackwardWeight) return run_pass(context_, *plan_, std::nullopt, layer);
  run_pass(context_, *plan_, layer, std::nullopt);
}

void SparseConvolution::run_backward(const ConvLayer& for_input, const ConvLayer& for_weight) {
  run_pass(context_, *plan_, flattened(for_input), flattened(for_weight));
}

}  // namespace coppice::cpu
