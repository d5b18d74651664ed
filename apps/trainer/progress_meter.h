#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "apps/output/console.h"
#include "apps/trainer/stopwatch.h"
#include "data/loader.h"

namespace coppice::app {

// Shows the way through one pass over a data set.
class ProgressMeter {
 public:
  // `skipped` images count as done, but not towards the rate.
  ProgressMeter(Console& console, std::string label, int64_t total, int64_t skipped = 0)
      : console_(console), progress_{.label = std::move(label), .done = skipped, .total = total} {}

  // loader.next(), with the wait for it timed.
  const data::Batch* next_batch(data::Loader& loader) {
    const Stopwatch wait;
    const data::Batch* batch = loader.next();
    waited_seconds_ += wait.seconds();
    ++waits_;
    return batch;
  }
  void advance(int64_t images) {
    counted_ += images;
    progress_.done = std::min(progress_.done + images, progress_.total);
    progress_.images_per_second = static_cast<double>(counted_) / watch_.seconds();
    console_.show(progress_);
  }
  void set_detail(std::string detail) { progress_.detail = std::move(detail); }

  double images_per_second() const { return progress_.images_per_second; }
  // The mean of those waits.
  double data_seconds() const {
    return waits_ == 0 ? 0 : waited_seconds_ / static_cast<double>(waits_);
  }

 private:
  Console& console_;
  Progress progress_;
  int64_t counted_ = 0;
  Stopwatch watch_;
  double waited_seconds_ = 0;
  int64_t waits_ = 0;
};

}  // namespace coppice::app
