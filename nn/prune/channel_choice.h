#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nn/prune/channel_groups.h"
#include "nn/prune/channels.h"
#include "nn/prune/criteria.h"

// Which channels go next. `kept` are those that the model has now. Ranks that hold equal weights
// choose equal channels.
namespace coppice::nn {

// For each group, a score for each of its dense channels. A group with none is left as it is.
using ChannelScores = std::vector<std::vector<double>>;

// A channel's score is the sum of the criterion's scores for all its weights and norm scales, as a
// multiple of the mean in its group. Under FSDP it is a collective.
ChannelScores score_channels(const ChannelGroups& groups, const KeptChannels& kept,
                             Criterion& criterion, Scoring scoring);

struct ChannelOptions {
  // Whether all groups compete. Otherwise each keeps about the same share of its channels, and the
  // widths do not depend on the scores.
  bool is_global = false;
  // A layer that is cut keeps a multiple of this many outputs, and never none. By default 8, and 16
  // if it had 64 or more.
  std::optional<int64_t> round_to = {};
};

// Removes the channels of lowest score, until at most the share `flops` of the dense model's FLOPs
// is left, or no more can go.
KeptChannels choose_channels(const ChannelGroups& groups, const KeptChannels& kept,
                             const ChannelScores& scores, double flops,
                             const ChannelOptions& options = {});
// The same, until each group has as many as in `other`.
KeptChannels choose_channels_like(const ChannelGroups& groups, const KeptChannels& kept,
                                  const ChannelScores& scores, const KeptChannels& other);

}  // namespace coppice::nn
