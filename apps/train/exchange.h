#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "apps/run/checkpoint_format.h"
#include "apps/run/rank.h"
#include "dist/ddp/data_parallel.h"
#include "dist/methods/diloco.h"

namespace coppice::app {

// What takes over from the exact sum of gradients part of the way through a level, if anything:
// PowerSGD, top-k, or local steps. Its state lasts for one level, and differs by rank. All calls
// that change it are collectives, and `replica` is Learner::state().
class Exchange {
 public:
  Exchange(const Rank& rank, const nn::Module& model);

  // Null unless there is one, and another rank to send to.
  const std::shared_ptr<dist::Compressor>& compressor() const { return compressor_; }
  // Call it whenever the model has a new one.
  void attach(dist::Parallelism& parallel);
  // Returns whether that is a change, which makes captured steps useless.
  bool set_exact(bool is_exact);

  // Around each step that is not exact.
  void begin_step();
  void end_step();
  // Takes the outer step, if there have been local ones since the last.
  void end_round();
  // As when it was made.
  void reset();

  // What a checkpoint needs besides rank 0's replica: nothing, until the first step that is not
  // exact. Each get() is a collective.
  LazyTensors stored_state(const NamedTensors& replica) const;
  // The checkpoint may be from any number of ranks.
  void restore(const Checkpoint& checkpoint, const NamedTensors& replica);

 private:
  NamedTensors outer_state() const;
  NamedTensors state_of_rank(const NamedTensors& replica) const;

  const Rank& rank_;
  const nn::Module& model_;
  std::shared_ptr<dist::Compressor> compressor_;
  std::optional<dist::DiLoCo> outer_;
  dist::DataParallel* ddp_ = nullptr;  // Null if there is neither of those.
  bool is_exact_ = true;
  bool has_begun_ = false;
  int64_t round_steps_ = 0;  // Since the last outer step.
};

}  // namespace coppice::app
