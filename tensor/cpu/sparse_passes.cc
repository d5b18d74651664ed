#include "tensor/cpu/sparse_passes.h"

#include "tensor/cpu/partial_sums.h"

namespace coppice::cpu {
namespace {

// Roughly the pixels of the group of patches from `first` on.
Lookahead ahead_of(const SparseLayout& layout, const Images& images, const Window& window,
                   int64_t first) {
  const Patching& patching = layout.patching;
  if (patching.across > layout.lanes) return {};
  return bands_ahead(images,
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

}  // namespace

void SparsePass::run(Context& context, const SparsePlan& plan) const {
  const SparseLoops& loops = *context.loops.sparse;
  const SparseLayout& layout = plan.layout();
  const Patching& patching = layout.patching;
  const int64_t target_channels =
      (application ? application->target : correlation->other_side).channels;
  const float* zeros = context.zeros(std::max(source.channels, target_channels));
  const float* values = application ? live_values(context, plan, application->weight) : nullptr;
  const int64_t live_grads = correlation ? std::ssize(plan.places()) : 0;
  const Range groups{0, layout.groups(source.count)};
  const PartialSums partials(context, groups.size(), live_grads);

  // A worker's scratch: the source's planes, the target's, and room for the loops.
  const int64_t target_at = source.channels * layout.source.plane_floats;
  const int64_t spare_at = target_at + target_channels * layout.target.plane_floats;
  const int64_t spare = std::max(target_channels, (plan.largest_block() + 3) * layout.lanes);
  const auto do_group = [&](int64_t patch, float* scratch, float* grads) {
    const Planes from{scratch, int64_t{layout.source.columns.slots} * layout.lanes};
    const Planes to{scratch + target_at, int64_t{layout.target.columns.slots} * layout.lanes};
    // Each copy fetches what the next one will need.
    const Lookahead next_source = ahead_of(layout, source, layout.source, patch + layout.lanes);
    const Lookahead target =
        application ? ahead_of(layout, application->target, layout.target, patch) : next_source;
    loops.gather(
        source, patching, layout.source, patch, zeros, from.data,
        correlation ? ahead_of(layout, correlation->other_side, layout.target, patch) : target);
    if (correlation) {
      loops.gather(correlation->other_side, patching, layout.target, patch, zeros, to.data, target);
      plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool) {
        loops.correlate(patching, block, from, to, scratch + spare_at, grads + first_weight);
      });
    }
    if (!application) return;
    plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool is_first) {
      loops.multiply(patching, block, values + first_weight, from, !is_first, to);
    });
    loops.scatter(to.data, patching, layout.target, patch, scratch + spare_at, application->target,
                  next_source);
  };

  const int64_t parts = correlation ? partials.count() : std::min(groups.size(), kMostRunsOfTiles);
  context.for_each_with_scratch(parts, spare_at + spare, [&](int64_t part, float* scratch) {
    std::fill_n(partials[part], live_grads, 0.0F);
    const Range own = groups.part(part, parts);
    for (int64_t group = own.begin; group < own.end; ++group)
      do_group(group * layout.lanes, scratch, partials[part]);
  });
  if (!correlation) return;
  partials.add_into(partials[0]);
  spread_live_values(context, plan, partials[0], correlation->grad_weight);
}

}  // namespace coppice::cpu
