#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "nn/prune/criteria.h"

namespace coppice::nn {

// How much to remove. Fractions are of the layers that take part.
struct Rate {
  double of_live_weights;
};
struct Sparsity {
  double of_all_weights;
};
struct Threshold {
  double least_score;
};
// How many weights each layer keeps, by the weight's name.
using KeptCounts = std::map<std::string, int64_t>;
using Amount = std::variant<Rate, Sparsity, Threshold, KeptCounts>;

// How a loss of weights is shared among the layers.
enum class Scope {
  kGlobal,  // All layers compete.
  kLayer,   // Each loses the same fraction.
  kErk,     // Erdos-Renyi-kernel: a layer keeps weights in proportion to the sum of its sizes.
};

// N:M sparsity: `kept` of every `group` neighbouring input channels or features stay.
struct Pattern {
  // Weights are channels-last, so a group is a run of elements in memory.
  bool fits(const Shape& weight) const { return weight.rank() > 1 && weight[1] % group == 0; }
  double sparsity() const { return 1 - static_cast<double>(kept) / static_cast<double>(group); }

  int64_t kept = 2;
  int64_t group = 4;
};

struct PruneOptions {
  Scope scope = Scope::kGlobal;
  // Shell patterns, such as "layer1.*.conv2", for weights or the modules above them.
  std::vector<std::string> excluded = {};
  // Pruning stops where each group is down to this. Layers that it does not fit are left alone.
  std::optional<Pattern> pattern = {};
  std::optional<int64_t> rounds = {};  // In place of the criterion's.
  std::function<void()> after_round = {};
  // Scores of different layers need not be comparable: a new head's weights are far smaller than
  // trained ones. If this is set, a layer that a global contest would starve keeps what kErk would
  // give it, at the cost of the others, and is passed to this. Starved means under a hundredth of
  // the density of all layers together, or for the model's last layer, under half of it.
  std::function<void(const Parameter&)> on_starved_layer = {};
};

bool name_matches(const std::string& pattern, const std::string& weight_name);

// Removes the live weights of lowest score. None ever comes back. Ranks that hold equal weights
// choose equal masks; under FSDP it is a collective.
void prune(Criterion& criterion, Scoring scoring, const Amount& amount,
           const PruneOptions& options = {});

// Removes the fraction `rate` of the live weights: those of smallest magnitude in the whole model.
void prune_by_magnitude(const Module& model, double rate);

}  // namespace coppice::nn
