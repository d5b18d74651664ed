#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/range.h"
#include "dist/communication_hook.h"
#include "dist/process_group.h"
#include "nn/module.h"

namespace coppice::nn {
class BatchNorm;
}  // namespace coppice::nn

namespace coppice::dist {

class BucketSet;
class BufferMean;
class ShardGenerators;
class StepCheck;

inline constexpr int64_t kMaxShards = 65536;

// What becomes of a model's buffers, such as norm statistics, at the end of each step.
enum class BufferSync {
  kMean,       // Their mean over the shards, by share. Integers take shard 0's values.
  kBroadcast,  // Shard 0's values, as in PyTorch.
  kNone,       // Nothing, until sync_buffers().
};

struct DataParallelOptions {
  // Small buckets start sooner, and large ones cost less for each byte. 0 picks a quarter of the
  // model, within 64 KiB and 25 MiB. From three ranks on, the size affects how sums are rounded,
  // unless `shards` is given.
  int64_t bucket_bytes = 0;
  // Cuts each step into this many shards, and adds across them in an order that follows from that
  // number alone. Any number of ranks up to it then gives the same bits. 0 is one for each rank.
  int64_t shards = 0;
  // Instead: this many shards for each rank, which adds up their gradients in place.
  int64_t accumulate = 1;
  BufferSync buffers = BufferSync::kMean;
  CommunicationHook hook;  // Not with `shards`.
  // Sends no gradient of a pruned weight. A captured step is then for the masks that it was
  // recorded with, and refuses to replay under others.
  bool live_only = false;
};

// The mean loss of some samples, and their fraction of the whole batch.
struct ShardLoss {
  Variable loss;
  double share;
};

// Distributed data parallelism. Every rank holds the whole model and runs it on its own part of
// each batch. The ranks sum their gradients, so each takes the same step and the copies stay alike:
//
//   optimizer.zero_grad();
//   ddp.backward(cross_entropy(model(images), labels));
//   optimizer.step();
//
// From the second step on, gradients are summed a bucket at a time, on the communication stream,
// while backward goes on. All ranks make the same calls in the same order. The model and the group
// must outlive it.
class DataParallel {
 public:
  using Options = DataParallelOptions;

  // `model` is initialised. Checks that it is the same model on all ranks, gives them rank 0's
  // parameters, buffers, masks and seed for dropout, and drops any gradients. From then on, all
  // ranks set the same masks between the same steps, or the next step fails.
  DataParallel(nn::Module& model, ProcessGroup& group, const Options& options = {});
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

  // Takes the place of loss.backward(), and adds the gradient of the whole batch's mean loss.
  // `loss` is the mean over this rank's samples, and `share` is their fraction of the whole batch.
  // A rank with no samples passes an undefined loss or a share of 0. If a step's shares add up to
  // more than 1, or are all 0 though there is a loss, every rank throws.
  //
  // Ranks may use different parameters. One that no rank used gets no gradient. A step in which
  // this rank leaves a parameter unused reads back from the device, and so cannot be captured.
  void backward(const Variable& loss, double share);
  void backward(const Variable& loss) { backward(loss, 1.0 / group_->size()); }
  // Adds to this rank's gradients and sends nothing: the next backward() sums them along with its
  // own. Ranks may differ in how often they call it.
  void backward_no_sync(const Variable& loss, double share);

  // The whole of a step's forward and backward, which `shards` and `accumulate` need. Calls
  // `forward` for each of own_shards() in turn, and passes backward through what it returns.
  void backward_shards(const std::function<ShardLoss(int64_t shard)>& forward);
  int64_t shard_count() const { return shard_count_; }
  Range own_shards() const { return own_shards_; }

  // Every rank calls it when it has run out of data, if ranks may differ in their number of steps.
  // It repeats `empty_step`, a whole step with no samples, until all ranks are here. So this rank
  // takes part in the others' collectives, and its weights and optimiser stay the same as theirs.
  // In the last repeat no parameter gets a gradient, and an optimiser does nothing.
  void join(const std::function<void()>& empty_step);

  // With BufferSync::kNone, call this before evaluating or saving. Floating buffers become their
  // mean over the ranks that have had samples, and the others take rank 0's values.
  void sync_buffers();

  // The first step rebuilds the buckets, before any sum, in the order in which rank 0's gradients
  // arrived; a first step that is captured leaves them as they are. This live tensor records the
  // order. To resume with the same bits, save it, and copy into it before the first step.
  const Tensor& bucket_order() const;
  int bucket_count() const;

  // Frees the lists that `live_only` made of the masks. The next step makes them again. All ranks
  // call it, or none.
  void forget_masks();

  // Removes the hooks and frees the gradients, which leaves a plain model. May be called twice.
  void close();

  // The rest is for the trainer.

  // Saves each step the comparison of shares and masks. All ranks call it, or none.
  void skip_step_checks() { check_.reset(); }

 private:
  enum class State { kIdle, kInBackward, kFailed, kClosed };
  struct Pass {
    ShardLoss input;
    int64_t shard;
    bool is_last;
  };

  void require_idle(const char* op) const;
  void require_one_shard_each(const char* op) const;
  void refuse_sync_norms_with_shards() const;
  void run_guarded(const Pass& pass);
  void run(const Pass& pass);
  void propagate(const ShardLoss& input) const;
  bool has_sync_norms() const;
  double buffer_weight(int64_t shard, double share) const;
  void on_gradient_ready(int64_t parameter);
  void start_next_bucket();

  nn::Module& model_;
  ProcessGroup::Link group_;
  std::vector<nn::BatchNorm*> norms_;
  Options options_;
  int64_t shard_count_ = 0;
  Range own_shards_;
  std::unique_ptr<BucketSet> buckets_;
  std::unique_ptr<BufferMean> buffers_;  // Null if there is nothing to do.
  std::unique_ptr<ShardGenerators> generators_;
  std::shared_ptr<StepCheck> check_;  // Null if it is skipped.
  std::vector<Hook> hooks_;

  State state_ = State::kIdle;
  std::optional<double> largest_share_;   // Over all passes so far.
  std::optional<double> unsummed_share_;  // Of the passes since the last sum.
  bool has_joined_ = false;
  std::optional<bool> others_have_data_;  // As of the last sum since joining.
  bool overlaps_ = false;                 // This pass starts each bucket as soon as it is full.
  size_t started_ = 0;                    // How many buckets this pass has begun to sum.
  bool has_sent_ = false;
};

}  // namespace coppice::dist
