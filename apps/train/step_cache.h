#pragma once

#include <functional>
#include <list>

#include "data/dataset.h"
#include "tensor/captured_step.h"

namespace coppice::app {

// Runs training steps by replaying captures. A step's shapes follow from its global batch size,
// which every rank knows, so all ranks hit and miss together without a word between them.
class StepCache {
 public:
  using Step = std::function<void(const data::Batch&)>;

  explicit StepCache(Runtime& runtime) : runtime_(runtime) {}

  // A miss runs `step` eagerly, which also warms it up, and then captures it for the next time.
  void run(const data::Batch& batch, const Step& step);
  void clear() { entries_.clear(); }
  int64_t replays() const { return replays_; }

 private:
  struct Entry {
    Entry(Runtime& runtime, data::Batch inputs, const Step& step)
        : batch(std::move(inputs)), captured(runtime, [&] { step(batch); }) {}

    data::Batch batch;  // A capture reads fixed addresses, so each batch is copied to these.
    CapturedStep captured;
  };

  Runtime& runtime_;
  std::list<Entry> entries_;  // The last used comes first.
  int64_t replays_ = 0;
};

}  // namespace coppice::app
