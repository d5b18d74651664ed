#pragma once

namespace coppice::app {

// Sums over some samples.
struct Scores {
  Scores& operator+=(const Scores& more);
  double loss() const { return loss_sum / samples; }
  double top1() const { return top1_hits / samples; }
  double top5() const { return top5_hits / samples; }

  double samples = 0;
  double loss_sum = 0;
  double top1_hits = 0;
  double top5_hits = 0;
};

}  // namespace coppice::app
