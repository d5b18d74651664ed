#include "tensor/cpu/sparse_passes.h"

#include "tensor/cpu/partial_sums.h"

namespace coppice::cpu::sparse {
namespace {

// Where one group of patches lies in its worker's scratch.
struct Workspace {
  Workspace(const SparseLayout& chosen, const Images& source, const Images& target)
      : layout(chosen), target_at(source.channels * layout.source.plane_floats),
        rest_at(target_at + target.channels * layout.target.plane_floats) {}

  Planes source(float* scratch) const { return {scratch, int64_t{layout.source.columns.slots} * layout.lanes}; }
  Planes target(float* scratch) const { return {scratch + target_at, int64_t{layout.target.columns.slots} * layout.lanes}; }

  const SparseLayout& layout;
  int64_t target_at;
  int64_t rest_at;
};

// Roughly the pixels of the group of patches from `first` on.
Lookahead ahead_of(const SparseLayout& layout, const Images& images, const Window& window, int64_t first) {
  const Patching& patching = layout.patching;
  const auto row_of = [&](int64_t band) {
    return band / patching.down * images.height + band % patching.down * window.rows.step;
  };
  if (patching.across > layout.lanes) return {};
  return rows_ahead(images, row_of(first / patching.across), row_of(divide_up(first + layout.lanes, patching.across)) + 1);
}

const float* live_values(Context& context, const SparsePlan& plan, const Images& weight) {
  const std::vector<uint32_t>& places = plan.places();
  auto* values = context.operand_scratch.get<float>(std::ssize(places));
  context.for_each_range(std::ssize(places), kTileElements / 4, [&](int64_t begin, int64_t end) {
    const auto copy = [&](const auto* all) {
      for (int64_t i = begin; i < end; ++i) values[i] = all[places[i]];
    };
    weight.is_bf16 ? copy(static_cast<const BFloat16*>(weight.data)) : copy(static_cast<const float*>(weight.data));
  });
  return values;
}

}  // namespace

void apply_weights(Context& context, const SparsePlan& plan, const ConvLayer& layer) {
  const Images& source = layer.source(plan.layout().direction);
  const Images& target = layer.target(plan.layout().direction);
  const SparseLoops& loops = *context.loops.sparse;
  const SparseLayout& layout = plan.layout();
  const Workspace space(layout, source, target);
  const float* values = live_values(context, plan, layer.weight);
  const float* zeros = context.zeros(source.channels);
  const Range groups{0, layout.groups(source.count)};
  const int64_t parts = tiles_up_to(std::min<int64_t>(groups.size(), 32));
  context.for_each_with_scratch(parts, space.rest_at + target.channels, [&](int64_t part, float* scratch) {
    const Range own = groups.part(part, parts);
    for (int64_t patch = own.begin * layout.lanes; patch < own.end * layout.lanes; patch += layout.lanes) {
    loops.gather(source, layout.patching, layout.source, patch, zeros, scratch, ahead_of(layout, target, layout.target, patch));
    plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool is_first) {
      loops.multiply(layout.patching, block, values + first_weight, space.source(scratch), !is_first, space.target(scratch));
    });
    loops.scatter(scratch + space.target_at, layout.patching, layout.target, patch, scratch + space.rest_at, target, ahead_of(layout, source, layout.source, patch + layout.lanes));
}
  });
}

void backward_weight(Context& context, const SparsePlan& plan, const ConvLayer& layer) {
  const SparseLoops& loops = *context.loops.sparse;
  const SparseLayout& layout = plan.layout();
  const Workspace space(layout, layer.input, layer.output);
  const std::vector<uint32_t>& places = plan.places();
  const Range groups{0, layout.groups(layer.input.count)};
  const PartialSums partials(context, groups.size(), std::ssize(places));
  const float* zeros = context.zeros(std::max(layer.input.channels, layer.output.channels));
  const int64_t floats = space.rest_at + (plan.largest_block() + 3) * layout.lanes;
  context.for_each_with_scratch(partials.count(), floats, [&](int64_t part, float* scratch) {
    std::fill_n(partials[part], places.size(), 0.0F);
    const Range own = groups.part(part, partials.count());
    for (int64_t patch = own.begin * layout.lanes; patch < own.end * layout.lanes; patch += layout.lanes) {
      loops.gather(layer.input, layout.patching, layout.source, patch, zeros, scratch, ahead_of(layout, layer.output, layout.target, patch));
      loops.gather(layer.output, layout.patching, layout.target, patch, zeros, scratch + space.target_at, ahead_of(layout, layer.input, layout.source, patch + layout.lanes));
      plan.for_each_block([&](const SparseBlock& block, int64_t first_weight, bool) {
        loops.correlate(layout.patching, block, space.source(scratch), space.target(scratch), scratch + space.rest_at, partials[part] + first_weight);
      });
    }
  });
  const float* totals = partials[0];
  partials.add_into(partials[0]);
  auto* grads = static_cast<float*>(layer.weight.data);
  context.for_each_range(layer.weights(), kTileElements, [&](int64_t begin, int64_t end) { std::fill(grads + begin, grads + end, 0.0F); });
  context.for_each_range(std::ssize(places), kTileElements / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) grads[places[i]] = totals[i];
  });
}

}  // namespace coppice::cpu::sparse
