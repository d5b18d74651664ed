#pragma once

#include <cstdint>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/train/workload.h"
#include "nn/prune/channel_choice.h"

namespace coppice::app {

// Which of a task's channels may be cut, and how many each level asks for.
class ChannelPlan {
 public:
  ChannelPlan(const Options& options, const Workload& task);

  // Without those that --exclude names.
  const nn::ChannelGroups& groups() const { return groups_; }
  // Throws InputError if so many cannot go.
  nn::KeptChannels choose(int64_t level, const nn::KeptChannels& present,
                          const nn::ChannelScores& scores) const;
  void name_unscored(const nn::ChannelScores& scores, Console& console) const;

  // Before any training: names what stays whole, and throws what choose() would at any level.
  void check(nn::KeptChannels present, Console& console) const;

 private:
  const Options& options_;
  nn::ChannelGroups groups_;
};

}  // namespace coppice::app
