#pragma once

#include <functional>
#include <list>
#include <optional>

#include "tensor/captured_step.h"
#include "tensor/tensor.h"

namespace coppice::app {

// A part of a training step: one shard, or all those of one rank.
struct Shard {
  Tensor images;
  Tensor labels;
  int64_t global_size;  // The samples of all ranks together.
};

// Runs training steps by replaying captures. A step's shapes follow from its global batch size,
// which every rank knows, so all ranks hit and miss together without a word between them.
class StepCache {
 public:
  using Step = std::function<void(const Shard&)>;

  // `image_shape` is that of the largest shard. Labels are int64 [rows], or with
  // `mixed_classes`, probabilities of that many classes.
  StepCache(Runtime& runtime, const Shape& image_shape, std::optional<int64_t> mixed_classes);

  // A miss runs `step` eagerly, which also warms it up, and then captures it for the next time.
  void run(const Shard& shard, const Step& step);
  int64_t replays() const { return replays_; }

 private:
  struct Entry {
    Entry(Runtime& runtime, int64_t size, const std::function<void()>& work)
        : global_size(size), step(runtime, work) {}

    int64_t global_size;
    CapturedStep step;
  };

  // A capture reads fixed addresses, so each batch is copied to these.
  Tensor images_;
  Tensor labels_;
  std::list<Entry> entries_;  // The last used comes first.
  int64_t replays_ = 0;
};

}  // namespace coppice::app
