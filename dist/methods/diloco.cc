#include "dist/methods/diloco.h"

#include <algorithm>
#include <cmath>

#include "autograd/ops/ops.h"
#include "base/error.h"

namespace coppice::dist {
namespace {

// The ranks' sum at the live places, which alone travel, and zero at the others.
Variable sum_of_live(const Variable& values, const std::vector<uint8_t>& is_live,
                     ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  std::vector<int64_t> places;
  std::vector<int64_t> sources(is_live.size(), std::ranges::count(is_live, 1));
  for (int64_t place = 0; place < std::ssize(is_live); ++place) {
    if (is_live[place] == 0) continue;
    sources[place] = std::ssize(places);
    places.push_back(place);
  }
  const Variable sums =
      index_select(values, 0, Tensor::from(runtime, {std::ssize(places)}, places));
  group.all_reduce(sums.value());
  return index_select(cat({sums, Tensor::zeros(runtime, {1}, {values.dtype()})}), 0,
                      Tensor::from(runtime, {std::ssize(sources)}, sources));
}

}  // namespace

DiLoCo::DiLoCo(const nn::Module& model, ProcessGroup& group, const DiLoCoOptions& options)
    : group_(group), options_(options) {
  if (!(std::isfinite(options.learning_rate) && options.learning_rate > 0)) {
    refuse_input("DiLoCo: the learning rate must be above 0, not ", options.learning_rate);
  }
  if (!(options.momentum >= 0 && options.momentum < 1)) {
    refuse_input("DiLoCo: the momentum must be in [0, 1), not ", options.momentum);
  }
  for (const nn::Parameter& parameter : model.parameters()) {
    if (!parameter.requires_grad()) continue;
    layers_.push_back({parameter, parameter.value().clone(Purpose::kOptimizer),
                       parameter.value().clone(Purpose::kOptimizer)});
    layers_.back().momentum.fill(0);
  }
  if (layers_.empty()) fail("DiLoCo: there are no parameters to train");
}

void DiLoCo::begin_round() const {
  for (const auto& [parameter, start, momentum] : layers_) {
    start.copy_from(parameter.value());
    parameter.zero_pruned(momentum);
  }
}

void DiLoCo::end_round() const {
  std::vector<Variable> moves;
  std::vector<uint8_t> is_live;
  for (const auto& [parameter, start, momentum] : layers_) {
    moves.push_back(Variable(start.flat()) - parameter.value().flat());
    const Tensor& mask = parameter.mask();
    const std::vector<uint8_t> own = mask.is_defined() ? mask.flat().to_vector<uint8_t>()
                                                       : std::vector<uint8_t>(start.count(), 1);
    is_live.insert(is_live.end(), own.begin(), own.end());
  }
  const Variable mean_move = sum_of_live(cat(moves), is_live, *group_) / group_->size();

  int64_t offset = 0;
  for (const auto& [parameter, start, momentum] : layers_) {
    const Variable gradient = slice(mean_move, 0, offset, offset + start.count());
    offset += start.count();
    const Variable velocity = Variable(momentum.flat()) * options_.momentum + gradient;
    momentum.flat().copy_from(velocity.value());
    const Variable change = (gradient + velocity * options_.momentum) * options_.learning_rate;
    parameter.value().flat().copy_from((Variable(start.flat()) - change).value());
    parameter.zero_pruned(parameter.value());
  }
}

NamedTensors DiLoCo::state() const {
  NamedTensors state;
  for (const auto& [parameter, start, momentum] : layers_) {
    state[parameter.name() + ".start"] = start;
    state[parameter.name() + ".momentum"] = momentum;
  }
  return state;
}

}  // namespace coppice::dist
