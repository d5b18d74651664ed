#include "nn/prune/regrowth.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "autograd/ops/ops.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "nn/prune/selection.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

class Gradient final : public Criterion {
 public:
  void prepare(const Scoring& scoring) override {
    if (!scoring.compute_gradients) fail("RigL: needs Scoring::compute_gradients");
    scoring.compute_gradients();
  }
  Tensor score(const Parameter& weight) override { return weight.grad(); }
  bool ignores_sign() const override { return true; }
};

struct Layer {
  Parameter weight;
  int64_t pruned;
  int64_t dropped;
};

std::vector<Layer> layers_that_change(const Module& model, double fraction,
                                      const std::vector<std::string>& excluded) {
  const std::vector<Parameter> weights = prunable_parameters(model);
  const std::vector<int64_t> live = live_counts(weights);
  std::vector<Layer> layers;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Layer layer{.weight = weights[i],
                      .pruned = weights[i].shape().count() - live[i],
                      .dropped = static_cast<int64_t>(fraction * static_cast<double>(live[i]))};
    const bool is_excluded = std::ranges::any_of(excluded, [&](const std::string& pattern) {
      return name_matches(pattern, layer.weight.name());
    });
    if (layer.pruned > 0 && layer.dropped > 0 && layer.weight.requires_grad() && !is_excluded) {
      layers.push_back(layer);
    }
  }
  return layers;
}

// Returns how many of this rank's weights are new.
int64_t drop_and_grow(const Layer& layer, Criterion& growth, RankSum& ranks) {
  const Parameter& weight = layer.weight;
  const Tensor scores = growth.score(weight);
  if (!scores.is_defined()) return 0;
  const Tensor before = weight.mask().flat();
  const Tensor kept = before.clone();
  mask_smallest({{weight.value().flat(), kept}}, layer.dropped, ranks);
  // Of the pruned and the dropped places, as many go again as were pruned.
  const Tensor grown = equal(kept, 0).value();
  mask_smallest({{scores.contiguous(Layout::kChannelsLast).flat(), grown, growth.ignores_sign()}},
                layer.pruned, ranks);
  const auto added = static_cast<int64_t>(sum(grown > before).item());
  weight.set_mask(
      not_equal(kept, grown).value().unflatten(weight.value().shape(), Layout::kChannelsLast));
  return added;
}

}  // namespace

std::unique_ptr<Criterion> gradient_criterion() { return std::make_unique<Gradient>(); }

int64_t regrow(Criterion& growth, Scoring scoring, double fraction,
               const std::vector<std::string>& excluded) {
  if (!(fraction >= 0 && fraction <= 1)) fail_fmt("regrow: {} is not from 0 to 1", fraction);
  const std::vector<Layer> layers = layers_that_change(scoring.model, fraction, excluded);
  if (layers.empty()) return 0;
  scoring.model.apply_masks();  // Nothing that was written to a pruned place may come to life.
  scoring.weights.clear();
  std::vector<Parameter> made_dense;
  for (const Layer& layer : layers) {
    scoring.weights.push_back(layer.weight);
    if (!layer.weight.wants_dense_grad()) made_dense.push_back(layer.weight);
  }
  for (const Parameter& weight : made_dense) weight.set_dense_grad(true);
  growth.prepare(scoring);
  for (const Parameter& weight : made_dense) weight.set_dense_grad(false);

  const std::shared_ptr<RankSum> ranks = ranks_sharing(scoring.weights);
  std::vector<int64_t> added = {0};
  for (const Layer& layer : layers) added[0] += drop_and_grow(layer, growth, *ranks);
  ranks->sum(added);
  return added[0];
}

double cosine_fraction(double first, double progress) {
  return first / 2 * (1 + std::cos(std::numbers::pi * std::clamp(progress, 0.0, 1.0)));
}

}  // namespace coppice::nn
