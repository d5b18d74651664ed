#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dist/gradient_bucket.h"
#include "dist/process_group.h"
#include "nn/module.h"

namespace coppice::dist {

struct DataParallelOptions {
  // Small buckets start sooner, and large ones cost less for each byte. 0 picks a quarter of the
  // model, within 64 KiB and 25 MiB. From three ranks on, the size affects how sums are rounded.
  int64_t bucket_bytes = 0;
};

// Distributed data parallelism. Every rank holds the whole model and runs it on its own part of
// each batch. The ranks sum their gradients, so each takes the same step and the copies stay alike:
//
//   optimizer.zero_grad();
//   ddp.backward(cross_entropy(model(images), labels));
//   optimizer.step();
//
// Gradients are summed a bucket at a time, on the communication stream, while backward goes on.
// All ranks make the same calls in the same order. The model and the group must outlive it.
class DataParallel {
 public:
  using Options = DataParallelOptions;

  // `model` is initialised. Checks that it is the same model on all ranks, gives them rank 0's
  // parameters and buffers, and drops any gradients.
  DataParallel(nn::Module& model, ProcessGroup& group, const Options& options = {});
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

  // Takes the place of loss.backward(), and adds the gradient of the whole batch's mean loss.
  // `loss` is the mean over this rank's samples, and `share` is their fraction of the whole batch.
  // A rank with no samples passes an undefined loss or a share of 0.
  //
  // Ranks may use different parameters. One that no rank used gets no gradient. A step in which
  // this rank leaves a parameter unused reads back from the device, and so cannot be captured.
  void backward(const Variable& loss, double share);
  void backward(const Variable& loss) { backward(loss, 1.0 / group_->size()); }

  // Each rank's norm statistics follow its own samples, so call this before evaluating or saving.
  // Floating buffers become their mean over the ranks, and the others take rank 0's values. A
  // rank whose shards have all been empty has no statistics, and is left out of the mean.
  void sync_buffers();

  int bucket_count() const { return static_cast<int>(buckets_.size()); }

  // Removes the hooks and frees the gradients, which leaves a plain model. May be called twice.
  void close();

 private:
  enum class State { kIdle, kInBackward, kFailed, kClosed };

  void require_idle(const char* op) const;
  void run_backward(const Variable& loss, double share);
  void on_gradient_ready(size_t bucket);
  void start_full_buckets();

  nn::Module& model_;
  ProcessGroup::Link group_;
  State state_ = State::kIdle;
  std::optional<double> largest_share_;  // Over all passes so far.
  std::vector<GradientBucket> buckets_;
  std::vector<Hook> hooks_;
  std::vector<size_t> awaited_;  // For each bucket, the gradients that this pass has yet to give.
  size_t started_ = 0;           // How many buckets this pass has begun to sum.
};

}  // namespace coppice::dist
