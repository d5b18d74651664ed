#pragma once

#include <memory>
#include <vector>

#include "dist/parallelism/mask_digest.h"
#include "dist/parallelism/parallelism.h"

namespace coppice::dist {

// Catches the mistakes in a data-parallel step that no rank can see alone: shares that are not
// fractions of one batch, and masks that differ. It costs one exchange of a few bytes on the host,
// and does not wait for the device.
class StepCheck : public std::enable_shared_from_this<StepCheck> {
 public:
  // `name` is a string literal, which errors start with. `replicated` are the parameters of which
  // every rank has a copy. With `live_only`, a captured step is only for the masks that it saw.
  StepCheck(const char* name, ProcessGroup& group, std::vector<nn::Parameter> replicated,
            bool live_only);

  // For each backward pass of this rank.
  void add(const ShardLoss& pass);
  // Drops the passes of a step that failed.
  void reset() { own_ = {}; }
  // A collective, which throws on all ranks or on none. In a capture, each replay does it first.
  void finish_step(bool has_joined);

 private:
  // What a rank tells the others.
  struct Report {
    double share = 0;
    bool has_loss = false;
    bool has_joined = false;
    uint64_t masks = 0;
  };

  void compare(Report own);

  const char* name_;
  ProcessGroup::Link group_;
  MaskDigest masks_;
  bool live_only_;
  Report own_;
};

}  // namespace coppice::dist
