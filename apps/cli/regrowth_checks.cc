#include "apps/cli/checks.h"
#include "apps/cli/options.h"
#include "base/text.h"

namespace coppice::app {

void resolve_regrowth(Options& options) {
  if (options.regrow.value_or(Regrow::kNone) == Regrow::kNone) {
    options.regrow.reset();
    options.regrow_every.reset();
    options.regrow_fraction.reset();
    options.regrow_until.reset();
    return;
  }
  const auto refuse_if = [&](bool is_so, const char* cause, const char* remedy) {
    if (is_so) refuse_fmt("--regrow {}: {}. {}, or --regrow none.", *options.regrow, cause, remedy);
  };
  refuse_if(!options.pattern.empty(),
            "moves single weights anywhere in a layer, which --pattern does not allow",
            "Give --pattern none with a sparsity");
  refuse_if(!options.masks_of.empty(), "would change the masks that --masks-of gives",
            "Give --like instead");
  const bool keeps_count = options.command == Command::kTrain && options.sparsity == 0;
  refuse_if(keeps_count && options.weights.empty() && options.masks.empty(),
            "would do nothing, since nothing is pruned", "Give --sparsity and --when init");
  refuse_if(!keeps_count && options.when == When::kEnd,
            "finds its masks while it trains, and --when end takes them from the level before",
            "Give --when init");
  options.regrow_every = options.regrow_every.value_or(100);
  options.regrow_fraction = options.regrow_fraction.value_or(0.3);
  options.regrow_until = options.regrow_until.value_or(0.75);
}

}  // namespace coppice::app
