#include "nn/prune/prune.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/ops/ops.h"
#include "base/text.h"
#include "nn/prune/allocation.h"
#include "nn/prune/criteria.h"
#include "nn/prune/masks.h"
#include "nn/prune/selection.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

using Counts = std::vector<int64_t>;

int64_t sum_of(const Counts& counts) { return std::reduce(counts.begin(), counts.end()); }

std::vector<Parameter> weights_taking_part(const Module& model, const PruneOptions& options) {
  std::vector<Parameter> weights = prunable_parameters(model);
  std::erase_if(weights, [&](const Parameter& weight) {
    return (options.pattern && !options.pattern->fits(weight.shape())) ||
           std::ranges::any_of(options.excluded, [&](const std::string& pattern) {
             return name_matches(pattern, weight.name());
           });
  });
  return weights;
}

// Layers that compete with each other, and how many weights they lose together.
struct Contest {
  Range layers;
  int64_t live;
  int64_t kept;
};

int64_t kept_of(const Amount& amount, int64_t live, int64_t total) {
  const auto* rate = std::get_if<Rate>(&amount);
  const double fraction = rate ? rate->of_live_weights : std::get<Sparsity>(amount).of_all_weights;
  if (!(fraction >= 0 && fraction <= 1)) fail_fmt("prune: {} is not from 0 to 1", fraction);
  return rate ? live - share_of(live, fraction) : std::min(live, total - share_of(total, fraction));
}

std::vector<Contest> plan_contests(const std::vector<Parameter>& weights, const Amount& amount,
                                   Scope scope) {
  const Counts live = live_counts(weights);
  std::vector<Shape> shapes;
  Counts totals;
  for (const Parameter& weight : weights) {
    shapes.push_back(weight.shape());
    totals.push_back(weight.shape().count());
  }
  Counts kept(weights.size());
  if (const auto* given = std::get_if<KeptCounts>(&amount)) {
    for (size_t i = 0; i < weights.size(); ++i) {
      const auto count = given->find(weights[i].name());
      if (count == given->end()) fail_fmt("prune: there is no count for {}", weights[i].name());
      kept[i] = std::min(live[i], count->second);
    }
  } else if (scope == Scope::kLayer) {
    for (size_t i = 0; i < weights.size(); ++i) kept[i] = kept_of(amount, live[i], totals[i]);
  } else {
    const int64_t all_kept = kept_of(amount, sum_of(live), sum_of(totals));
    if (scope == Scope::kGlobal) return {{{0, std::ssize(weights)}, sum_of(live), all_kept}};
    kept = erk_counts(shapes, live, all_kept);
  }
  std::vector<Contest> contests;
  contests.reserve(weights.size());
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    contests.push_back({{i, i + 1}, live[i], kept[i]});
  }
  return contests;
}

// Each round keeps the same share of what the last one left.
int64_t kept_after(const Contest& contest, int64_t round, int64_t rounds) {
  if (round == rounds || contest.live == 0) return contest.kept;
  const double share = static_cast<double>(contest.kept) / static_cast<double>(contest.live);
  const double progress = static_cast<double>(round) / static_cast<double>(rounds);
  return std::max(contest.kept, share_of(contest.live, std::pow(share, progress)));
}

// Groups that were thin already must not let others stay too full.
bool completes_pattern(const Amount& amount, const PruneOptions& options) {
  const auto* sparsity = std::get_if<Sparsity>(&amount);
  return options.pattern && sparsity != nullptr &&
         sparsity->of_all_weights >= options.pattern->sparsity() - 1e-6;
}

ScoredSlice scored(Criterion& criterion, const Parameter& weight) {
  const Tensor scores = criterion.score(weight);
  if (!scores.is_defined() || scores.shape() != weight.value().shape()) {
    fail_fmt("prune: the criterion must score {} in the shape of its value(), {}", weight.name(),
             weight.value().shape());
  }
  return {scores.contiguous(Layout::kChannelsLast).flat(), weight.mask().flat(),
          criterion.ignores_sign()};
}

// Calls `remove` on scored weights whose masks show only those that the pattern can spare.
void with_candidates(Criterion& criterion, const std::vector<Parameter>& weights,
                     const std::optional<Pattern>& pattern,
                     const std::function<void(const std::vector<ScoredSlice>&)>& remove) {
  std::vector<ScoredSlice> slices;
  std::vector<Tensor> spared;
  for (const Parameter& weight : weights) {
    const ScoredSlice& slice = slices.emplace_back(scored(criterion, weight));
    if (!pattern) continue;
    spared.push_back(best_in_groups(weight, slice, *pattern));
    slice.mask.copy_from(not_equal(slice.mask, spared.back()).value());
  }
  remove(slices);
  for (size_t i = 0; i < spared.size(); ++i) {
    slices[i].mask.copy_from(not_equal(slices[i].mask, spared[i]).value());
  }
}

void remove_below(const std::vector<ScoredSlice>& slices, double least) {
  for (const ScoredSlice& slice : slices) {
    const Variable scores = slice.ignores_sign ? abs(slice.scores) : slice.scores;
    slice.mask.copy_from(where(scores < least, 0, slice.mask).value());
  }
}

void hold_contest(Criterion& criterion, const std::vector<Parameter>& weights, int64_t kept,
                  const std::optional<Pattern>& pattern) {
  const int64_t excess = sum_of(live_counts(weights)) - kept;
  with_candidates(criterion, weights, pattern, [&](const std::vector<ScoredSlice>& slices) {
    const int64_t count = pattern ? std::min(excess, sum_of(live_counts(weights))) : excess;
    mask_smallest(slices, count, *ranks_sharing(weights));
  });
}

void hold_contest_without_starving(Criterion& criterion, const Scoring& scoring, int64_t kept,
                                   const PruneOptions& options) {
  const std::vector<Parameter>& weights = scoring.weights;
  const Parameter head = prunable_parameters(scoring.model).back();
  std::vector<Shape> shapes;
  std::vector<Tensor> masks_before;
  int64_t total = 0;
  for (const Parameter& weight : weights) {
    shapes.push_back(weight.shape());
    masks_before.push_back(weight.mask().clone());
    total += weight.shape().count();
  }
  const Counts fair = erk_counts(shapes, live_counts(weights), kept);
  const double density = static_cast<double>(kept) / static_cast<double>(total);

  // Each pass takes the starved layers out of the contest, which may starve others.
  std::vector<Parameter> competing = weights;
  for (size_t before = 0; competing.size() != before && !competing.empty();) {
    before = competing.size();
    hold_contest(criterion, competing, kept, {});
    const Counts live = live_counts(weights);
    for (size_t i = 0; i < weights.size(); ++i) {
      const Parameter& weight = weights[i];
      const double least =
          density * static_cast<double>(shapes[i].count()) / (weight == head ? 2 : 100);
      if (static_cast<double>(live[i]) >= least || live[i] >= fair[i]) continue;
      std::erase(competing, weight);
      weight.mask().copy_from(masks_before[i]);
      hold_contest(criterion, {weight}, fair[i], {});
      kept -= fair[i];
      options.on_starved_layer(weight);
    }
  }
}

}  // namespace

bool name_matches(const std::string& pattern, const std::string& weight_name) {
  return fnmatch(pattern.c_str(), weight_name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), weight_name.c_str(), 0) == 0;
}

void prune(Criterion& criterion, Scoring scoring, const Amount& amount,
           const PruneOptions& options) {
  attach_masks(scoring.model);
  scoring.weights = weights_taking_part(scoring.model, options);
  const std::vector<Parameter>& weights = scoring.weights;
  if (weights.empty()) return;

  if (const auto* threshold = std::get_if<Threshold>(&amount)) {
    criterion.prepare(scoring);
    with_candidates(criterion, weights, options.pattern,
                    [&](const auto& slices) { remove_below(slices, threshold->least_score); });
    return scoring.model.apply_masks();
  }
  const std::vector<Contest> contests = plan_contests(weights, amount, options.scope);
  const int64_t rounds = options.rounds.value_or(criterion.rounds());
  for (int64_t round = 1; round <= rounds; ++round) {
    criterion.prepare(scoring);
    for (const Contest& contest : contests) {
      if (options.on_starved_layer && !options.pattern && contest.layers.size() > 1) {
        hold_contest_without_starving(criterion, scoring, kept_after(contest, round, rounds),
                                      options);
        continue;
      }
      hold_contest(criterion,
                   {weights.begin() + contest.layers.begin, weights.begin() + contest.layers.end},
                   round == rounds && completes_pattern(amount, options)
                       ? 0
                       : kept_after(contest, round, rounds),
                   options.pattern);
    }
    scoring.model.apply_masks();
    if (options.after_round) options.after_round();
    scoring.key = scoring.key.with(round);
  }
}

void prune_by_magnitude(const Module& model, double rate) {
  prune(*magnitude_criterion(), {model}, Rate{rate});
}

}  // namespace coppice::nn
