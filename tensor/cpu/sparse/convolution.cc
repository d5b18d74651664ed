#include "tensor/cpu/sparse/convolution.h"

#include <optional>
#include <span>
#include <utility>

#include "tensor/cpu/kernels/context.h"

namespace coppice::cpu {
namespace {

// The pixels of a pointwise layer have no neighbours. As one long row, they leave only one patch
// partly filled.
ConvLayer flattened(ConvLayer layer, int lanes) {
  if (!layer.is_pointwise() || layer.input.count == 0) return layer;
  for (Images* images : {&layer.input, &layer.output}) {
    const int64_t count = images->is_interleaved ? lanes : 1;
    images->width *= std::exchange(images->count, count) / count * std::exchange(images->height, 1);
  }
  return layer;
}

// Adds the pixels of a group's patches, or roughly those.
void look_at(Lookahead& ahead, const SparseLayout& layout, const Images& images,
             const Window& window, int64_t group) {
  const Patching& patching = layout.patching;
  if (group >= layout.groups(images.count)) return;
  if (!images.is_interleaved) {
    if (patching.across > layout.lanes) return;
    const Range bands{group * layout.lanes / patching.across,
                      divide_up((group + 1) * layout.lanes, patching.across)};
    return look_at_bands(ahead, images, bands, patching.down, window.rows.step);
  }
  const PatchPlace place(patching, window, group);
  const auto [least, most] =
      std::ranges::minmax(std::span(window.columns.offsets, window.columns.slots));
  // The columns further left were the last patch's too.
  const int64_t left =
      place.column == 0 ? 0 : place.column + std::max(least, most + 1 - window.columns.step);
  const int64_t right = std::min(place.column + most + 1, images.width);
  const int64_t pixel = images.channels * layout.lanes * 4;
  const auto [highest, lowest] =
      std::ranges::minmax(std::span(window.rows.offsets, window.rows.slots));
  const int64_t step = (lowest - highest) / window.rows.slots + 1;  // A stride may skip rows.
  const int64_t top = std::max<int64_t>(place.row + highest, 0);
  const int64_t bottom = std::min(place.row + lowest + 1, images.height);
  const int64_t first = (place.images * images.height + top) * images.width + left;
  ahead.add({moved(static_cast<const char*>(images.data), first * pixel), (right - left) * pixel,
             divide_up(bottom - top, step), step * images.width * pixel},
            images.norm);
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
  // Roughly how often the loops of one group step their lookahead.
  const int64_t strips = patching.height / (patching.strip == Strip::k2x4 ? 2 : 1);
  const int64_t steps = strips * plan.segment_count() * (applied && correlated ? 2 : 1) +
                        layout.source.rows.slots * source.channels / 2;
  const auto do_group = [&](int64_t group, float* scratch, float* grads) {
    const Planes from{scratch, int64_t{layout.source.columns.slots} * layout.lanes};
    const Planes to{scratch + target_at, int64_t{layout.target.columns.slots} * layout.lanes};
    Lookahead ahead;
    if (applied) look_at(ahead, layout, target, layout.target, group);
    look_at(ahead, layout, source, layout.source, group + 1);
    if (correlated) look_at(ahead, layout, correlated->input, layout.target, group + 1);
    ahead.spread_over(steps);

    loops.gather(source, patching, layout.source, group, zeros, from.data, ahead);
    if (correlated) {
      loops.gather(correlated->input, patching, layout.target, group, zeros, to.data, ahead);
      plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool) {
        loops.correlate(patching, block, from, to, scratch + spare_at, grads + first_weight, ahead);
      });
    }
    if (!applied) return;
    plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool is_first) {
      loops.multiply(patching, block, values + first_weight, from, !is_first, to, ahead);
    });
    loops.scatter(to.data, patching, layout.target, group, scratch + spare_at, target, ahead);
  };

  const int64_t parts = correlated ? partials.count() : std::min(groups.size(), kMostRunsOfTiles);
  context.for_each_with_scratch(parts, spare_at + spare, [&](int64_t part, float* scratch) {
    std::fill_n(partials[part], live_grads, 0.0F);
    const Range own = groups.part(part, parts);
    for (int64_t group = own.begin; group < own.end; ++group)
      do_group(group, scratch, partials[part]);
  });
  if (!correlated) return;
  partials.add_into(partials[0]);
  spread_live_values(context, plan, partials[0], correlated->weight);
}

}  // namespace

bool SparseConvolution::suits(const ConvCall& call) {
  plan_ = planner_.plan(flattened(call.layer, lanes()), call.direction(), call.mask);
  return plan_ != nullptr;
}

bool SparseConvolution::gains_by_interleaving(const ConvCall& call) {
  ConvLayer layer = call.layer;
  if (layer.input.count == 0 || layer.input.count % lanes() != 0) return false;
  layer.input.is_interleaved = layer.output.is_interleaved = true;
  return planner_.prefers_sparse(flattened(layer, lanes()), call.mask);
}

void SparseConvolution::run(const ConvCall& call) {
  const ConvLayer layer = flattened(call.layer, lanes());
  if (call.pass == Pass::kBackwardWeight) return run_pass(context_, *plan_, std::nullopt, layer);
  run_pass(context_, *plan_, layer, std::nullopt);
}

void SparseConvolution::run_backward(const ConvLayer& for_input, const ConvLayer& for_weight) {
  run_pass(context_, *plan_, flattened(for_input, lanes()), flattened(for_weight, lanes()));
}

}  // namespace coppice::cpu
