#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> pruning_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"levels", "N", &Options::levels, kPrune, "Prunings after the dense level 0", 0, 1000},
    {"rate", "X", &Options::rate, kPrune,
     "The fraction of the remaining weights that each pruning removes", 0, 1},
    {"sparsity", "X", &Options::sparsity, kWithSteps,
     "The fraction of the weights that is gone in the end", 0, 1},
    {"sparsities", "X...", &Options::sparsities, kPrune, "The same, for each level in turn", 0, 1},
    {"thresholds", "X...", &Options::thresholds, kPrune,
     "For each level in turn, the magnitude below which weights go"},
    {"rate-levels", "N", &Options::rate_levels, kPrune,
     "Levels that go by --rate before either list begins", 0, 1000},
    {"like", "FOLDER", &Options::like, kPrune,
     "At each level, keep as many weights in each layer as that run did"},
    {"masks-of", "FOLDER", &Options::masks_of, kPrune, "At each level, take that run's very masks"},

    {"criterion", "NAME", &Options::criterion, kRuns,
     "What scores a weight: magnitude, lamp, random, snip, synflow, or the app's own"},
    {"scope", "global|layer|erk", &Options::scope, kRuns,
     "All layers compete; or each loses the same share; or larger ones lose more"},
    {"spare-layers", "", &Options::spare_layers, kRuns,
     "Give a layer that --scope global would starve its erk share; on, unless --no-spare-layers"},
    {"exclude", "NAME...", &Options::exclude, kRuns,
     "Layers that stay dense, as patterns between commas: conv1,fc,*.downsample"},
    {"pattern", "N:M", &Options::pattern, kRuns,
     "Prune towards N weights in every M input channels, such as 2:4"},
    {"rounds", "N", &Options::rounds, kRuns,
     "Reach each level in N steps, with new scores for each (default: 1; 100 for synflow)", 1, 1e6},

    {"when", "end|init|gradual", &Options::when, kRuns,
     "Prune the last level's trained weights; or a dense model before it trains; or while it does"},
    {"gradual-from", "X", &Options::gradual_from, kRuns,
     "The share of a level's steps after which gradual pruning begins", 0, 1},
    {"gradual-until", "X", &Options::gradual_until, kRuns, "And by which it ends", 0, 1},
    {"gradual-prunings", "N", &Options::gradual_prunings, kRuns, "How often it prunes", 1, 1e6},

    {"between", "rewind|lr-rewind|finetune|reinit", &Options::between, kPrune,
     "After pruning: rewind everything; or only the learning rate; or go on at --finetune-lr; "
     "or draw new weights. To fine-tune --weights on new classes, the default is lr-rewind"},
    {"rewind-step", "K", &Options::rewind_step, kPrune,
     "The step of level 0 that later levels start from (default: a twentieth of its steps)", 0, 1e15},
    {"finetune-lr", "X", &Options::finetune_lr, kPrune,
     "The constant rate of --between finetune (default: a hundredth of --lr)"},
    {"cycles", "N", &Options::cycles, kRuns,
     "Pass through the epochs and their learning rates N times in each level", 1, 1000},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
