#pragma once

#include <set>
#include <string>

#include "dist/collectives/process_group.h"
#include "tensor/named_tensors.h"

namespace coppice::app {

// Finds infinities and NaNs in a learner's state, which the loss may show late or never.
class FiniteCheck {
 public:
  // A tensor that starts with some, such as an attention mask, is meant to have them.
  explicit FiniteCheck(const NamedTensors& initial_state);

  // A collective: the name of a spoilt tensor on any rank, or "". Waits for the device.
  std::string find_spoilt(dist::ProcessGroup& group, const NamedTensors& state) const;
  // The same on this rank alone.
  std::string find_spoilt(const NamedTensors& state) const;

 private:
  std::set<std::string> exempt_;
};

}  // namespace coppice::app
