#pragma once

#include "apps/trainer/learner.h"

namespace coppice::app {

// A copy of the weights, the norm buffers and the update rule's state at one step of level 0. Both
// ways it copies in place, so captured steps stay valid.
class RewindPoint {
 public:
  explicit RewindPoint(const Learner& learner);

  void save() const;
  // The masks are not rewound: what they prune is zero again afterwards.
  void restore() const;
  const NamedTensors& tensors() const { return saved_; }

 private:
  const Learner& learner_;
  NamedTensors saved_;
};

}  // namespace coppice::app
