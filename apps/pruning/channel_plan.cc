#include "apps/pruning/channel_plan.h"

#include <algorithm>
#include <utility>

#include "apps/cli/settings.h"
#include "apps/pruning/schedule.h"
#include "base/text.h"
#include "nn/prune/prune.h"

namespace coppice::app {
namespace {

std::string whole_text(std::vector<std::string> weights, const std::string& reason) {
  constexpr size_t kMostNamed = 6;
  const size_t count = weights.size();
  if (count > kMostNamed) weights.resize(kMostNamed / 2);
  for (std::string& name : weights) {
    if (name.ends_with(".weight")) name.erase(name.rfind('.'));
  }
  return fmt::format("The channels of {}{} stay whole, since {}.", join(weights, ", "),
                     count > kMostNamed ? fmt::format(" and {} more", count - weights.size()) : "",
                     reason);
}

bool has_norm(const nn::ChannelGroup& group, const nn::Shapes& shapes) {
  return std::ranges::any_of(group.members, [&](const nn::ChannelGroup::Member& member) {
    return member.is_scored && shapes.at(member.tensor).rank() == 1;
  });
}

}  // namespace

ChannelPlan::ChannelPlan(const Options& options, const Workload& task)
    : options_(options), groups_(channel_groups_of(task)) {
  const auto leave_whole = [&](const char* reason, const auto& applies) {
    std::vector<std::string> layers;
    for (const nn::ChannelGroup& group : groups_.groups) {
      if (applies(group)) layers.insert(layers.end(), group.layers.begin(), group.layers.end());
    }
    if (std::erase_if(groups_.groups, applies) > 0) groups_.whole.push_back({reason, layers});
  };
  const std::vector<std::string> patterns = names_in(options.exclude);
  leave_whole("--exclude names them, or a layer that they are tied to",
              [&](const nn::ChannelGroup& group) {
                return std::ranges::find_first_of(patterns, group.layers, nn::name_matches) !=
                       patterns.end();
              });
  leave_whole("they have no norm to score", [&](const nn::ChannelGroup& group) {
    return options.criterion == "norm-scale" && !has_norm(group, groups_.shapes);
  });
}

nn::KeptChannels ChannelPlan::choose(int64_t level, const nn::KeptChannels& present,
                                     const nn::ChannelScores& scores) const {
  const double wanted = PruningSchedule(options_, 0).flops(level, groups_.remaining_flops(present));
  nn::KeptChannels chosen = nn::choose_channels(
      groups_, present, scores, wanted,
      {.is_global = options_.scope == Scope::kGlobal, .round_to = options_.round_to});
  const double reached = groups_.remaining_flops(chosen);
  if (reached <= wanted) return chosen;
  refuse_fmt(
      "level {}: is to keep {} of the FLOPs, but with every layer at its narrowest, {} are left. "
      "Give {}, or a smaller --round-to.",
      level, percent(wanted), percent(reached),
      options_.flops.empty() ? fmt::format("--levels {}", level - 1) : "higher --flops");
}

void ChannelPlan::name_unscored(const nn::ChannelScores& scores, Console& console) const {
  std::vector<std::string> layers;
  for (size_t i = 0; i < scores.size(); ++i) {
    const std::vector<std::string>& own = groups_.groups[i].layers;
    if (scores[i].empty()) layers.insert(layers.end(), own.begin(), own.end());
  }
  if (!layers.empty()) console.print(whole_text(layers, "the criterion gives them no score"));
}

void ChannelPlan::check(nn::KeptChannels present, Console& console) const {
  for (const auto& [reason, layers] : groups_.whole) console.print(whole_text(layers, reason));
  if (groups_.groups.empty()) {
    refuse_input(
        "--pattern channels: no channel of this model can be cut. Prune single weights instead.");
  }
  // Under --scope layer, these give the very widths that the real scores will.
  nn::ChannelScores equal;
  for (const nn::ChannelGroup& group : groups_.groups) equal.emplace_back(group.size, 1);
  const nn::KeptChannels first = present;
  for (int64_t level = options_.branch_level + 1; level <= options_.levels; ++level) {
    const nn::KeptChannels before =
        std::exchange(present, choose(level, options_.epochs > 0 ? present : first, equal));
    const bool is_certain = options_.scope == Scope::kLayer || level == options_.branch_level + 1;
    if (present != before || !is_certain) continue;
    refuse_fmt(
        "level {}: would prune nothing, since only {} of the FLOPs are left by then. Give {}.",
        level, percent(groups_.remaining_flops(present)),
        options_.flops.empty() ? "a higher --rate" : "lower --flops");
  }
}

}  // namespace coppice::app
