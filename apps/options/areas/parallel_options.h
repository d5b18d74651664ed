#pragma once

namespace coppice::app {

// How the ranks share a step.
struct ParallelArea {
  bool capture = false;
};

}  // namespace coppice::app
