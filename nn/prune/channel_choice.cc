#include "nn/prune/channel_choice.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/ops/ops.h"
#include "base/text.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

using Member = ChannelGroup::Member;

// Where each dense place of the member's axis is now, or -1.
std::vector<int64_t> places_now(const ChannelGroups& groups, const Member& member,
                                const KeptChannels& kept) {
  std::vector<int64_t> places(groups.shapes.at(member.tensor)[member.axis]);
  const auto axes = kept.find(member.tensor);
  const bool is_whole = axes == kept.end() || axes->second.at(member.axis).empty();
  for (int64_t dense = 0, next = 0; dense < std::ssize(places); ++dense) {
    places[dense] = is_whole || axes->second[member.axis].at(dense) ? next++ : -1;
  }
  return places;
}

std::vector<int64_t> live_channels(const ChannelGroups& groups, const ChannelGroup& group,
                                   const KeptChannels& kept) {
  const Member& member = group.members.front();
  const std::vector<int64_t> places = places_now(groups, member, kept);
  std::vector<int64_t> live;
  for (int64_t channel = 0; channel < group.size; ++channel) {
    if (places[member.places[channel * member.repeats]] >= 0) live.push_back(channel);
  }
  return live;
}

// Undefined if the criterion gives none.
Tensor whole_scores(Criterion& criterion, const Parameter& weight) {
  const Tensor scores = criterion.score(weight);
  if (!scores.is_defined()) return {};
  if (scores.shape() != weight.value().shape()) {
    fail_fmt("prune: the criterion must score {} in the shape of its value(), {}", weight.name(),
             weight.value().shape());
  }
  return whole_of(weight, criterion.ignores_sign() ? abs(scores).value() : scores);
}

void add_member_scores(const Tensor& scores, const Member& member,
                       const std::vector<int64_t>& places, std::vector<double>& channels) {
  const Tensor rows = scores.to(DType::kFloat64).transpose(0, member.axis);
  const std::vector<double> sums =
      sum(rows.reshape({rows.size(0), -1}), 1).value().to_vector<double>();
  channels.resize(member.places.size() / member.repeats);
  for (size_t i = 0; i < member.places.size(); ++i) {
    const int64_t place = places[member.places[i]];
    if (place >= 0) channels[i / member.repeats] += sums.at(place);
  }
}

// The live channels of one group, best first.
struct Ranking {
  Ranking(const ChannelGroups& groups, size_t index, const KeptChannels& kept,
          const ChannelScores& all_scores)
      : group(groups.groups[index]), scores(all_scores.at(index)) {
    if (scores.empty()) return;
    live = live_channels(groups, group, kept);
    std::ranges::stable_sort(live, std::greater(),
                             [&](int64_t channel) { return scores.at(channel); });
  }

  // How many must go for the width to reach its next multiple. 0 if that would leave none.
  int64_t next_block(std::optional<int64_t> round_to) const {
    const int64_t multiple = round_to.value_or(group.size * group.width >= 64 ? 16 : 8);
    const int64_t step = multiple / std::gcd(multiple, group.width);
    return std::ssize(live) <= step ? 0 : (std::ssize(live) - 1) % step + 1;
  }

  double mean_of_last(int64_t count) const {
    double total = 0;
    for (auto channel = live.end() - count; channel != live.end(); ++channel) {
      total += scores[*channel];
    }
    return total / static_cast<double>(count);
  }

  const ChannelGroup& group;
  const std::vector<double>& scores;
  std::vector<int64_t> live;
};

// The FLOPs of a model whose groups lose channels.
class FlopCount {
 public:
  FlopCount(const ChannelGroups& groups, const KeptChannels& kept)
      : uses_(groups.uses), shapes_(shapes_with(groups.shapes, kept)) {
    for (const auto& [weight, uses] : uses_) {
      dense_ += uses * groups.shapes.at(weight).count();
      left_ += uses * shapes_.at(weight).count();
    }
  }

  double share() const { return static_cast<double>(left_) / static_cast<double>(dense_); }

  // Returns what that saves.
  int64_t remove(const ChannelGroup& group, int64_t channels) {
    const int64_t before = left_;
    for (const Member& member : group.members) {
      const auto uses = uses_.find(member.tensor);
      if (uses == uses_.end()) continue;
      Shape& shape = shapes_.at(member.tensor);
      left_ -= uses->second * shape.count();
      shape[member.axis] -= channels * member.repeats;
      left_ += uses->second * shape.count();
    }
    return before - left_;
  }

  int64_t saving_of(const ChannelGroup& group, int64_t channels) {
    remove(group, channels);
    return -remove(group, -channels);
  }

 private:
  const std::map<std::string, int64_t>& uses_;
  Shapes shapes_;
  int64_t dense_ = 0;
  int64_t left_ = 0;
};

}  // namespace

ChannelScores score_channels(const ChannelGroups& groups, const KeptChannels& kept,
                             Criterion& criterion, Scoring scoring) {
  std::multimap<std::string, std::pair<size_t, const Member*>> members;
  for (size_t i = 0; i < groups.groups.size(); ++i) {
    for (const Member& member : groups.groups[i].members) {
      if (member.is_scored) members.insert({member.tensor, {i, &member}});
    }
  }
  scoring.weights = scoring.model.parameters();
  std::erase_if(scoring.weights,
                [&](const Parameter& weight) { return !members.contains(weight.name()); });
  ChannelScores scores(groups.groups.size());
  if (scoring.weights.empty()) return scores;

  criterion.prepare(scoring);
  for (const Parameter& weight : scoring.weights) {
    const Tensor whole = whole_scores(criterion, weight);
    if (!whole.is_defined()) continue;
    for (auto [entry, end] = members.equal_range(weight.name()); entry != end; ++entry) {
      const auto [group, member] = entry->second;
      add_member_scores(whole, *member, places_now(groups, *member, kept), scores[group]);
    }
  }
  for (size_t i = 0; i < scores.size(); ++i) {
    double total = 0;
    for (const double score : scores[i]) total += std::abs(score);
    if (!std::isfinite(total)) {
      fail_fmt("prune: the scores of the channels of {} are not finite",
               groups.groups[i].layers.front());
    }
    const auto live = static_cast<double>(live_channels(groups, groups.groups[i], kept).size());
    for (double& score : scores[i]) score *= total > 0 ? live / total : 1;
  }
  return scores;
}

KeptChannels choose_channels(const ChannelGroups& groups, const KeptChannels& kept,
                             const ChannelScores& scores, double flops,
                             const ChannelOptions& options) {
  if (options.round_to.value_or(1) < 1) fail("choose_channels: round_to must be at least 1");
  std::vector<Ranking> rankings;
  rankings.reserve(groups.groups.size());
  for (size_t i = 0; i < groups.groups.size(); ++i) rankings.emplace_back(groups, i, kept, scores);
  KeptChannels chosen = kept;
  for (FlopCount count(groups, kept); count.share() > flops;) {
    Ranking* next = nullptr;
    std::pair<double, int64_t> least;
    for (Ranking& ranking : rankings) {
      const int64_t block = ranking.next_block(options.round_to);
      if (block == 0) continue;
      // The share that the group keeps halfway through the block, so that widths round to nearest.
      const double share = static_cast<double>(2 * std::ssize(ranking.live) - block) /
                           static_cast<double>(2 * ranking.group.size);
      // Of equals, the smaller step goes first, which overshoots the least.
      const std::pair cost(options.is_global ? ranking.mean_of_last(block) : -share,
                           count.saving_of(ranking.group, block));
      if (next != nullptr && cost >= least) continue;
      next = &ranking;
      least = cost;
    }
    if (next == nullptr) break;
    const int64_t block = next->next_block(options.round_to);
    count.remove(next->group, block);
    for (int64_t i = 0; i < block; ++i, next->live.pop_back()) {
      groups.remove(next->group, next->live.back(), chosen);
    }
  }
  return chosen;
}

KeptChannels choose_channels_like(const ChannelGroups& groups, const KeptChannels& kept,
                                  const ChannelScores& scores, const KeptChannels& other) {
  KeptChannels chosen = kept;
  for (size_t i = 0; i < groups.groups.size(); ++i) {
    const Ranking ranking(groups, i, kept, scores);
    const size_t wanted = live_channels(groups, ranking.group, other).size();
    for (size_t place = wanted; place < ranking.live.size(); ++place) {
      groups.remove(ranking.group, ranking.live[place], chosen);
    }
  }
  return chosen;
}

}  // namespace coppice::nn
