#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/range.h"
#include "dist/collectives/process_group.h"
#include "nn/module.h"

namespace coppice::dist {

class BufferMean;
class StepCheck;

inline constexpr int64_t kMaxShards = 65536;

// What becomes of a model's buffers, such as norm statistics, at the end of each step.
enum class BufferSync {
  kMean,       // Their mean over the shards, by share. Integers take shard 0's values.
  kBroadcast,  // Shard 0's values, as in PyTorch.
  kNone,       // Nothing, until sync_buffers().
};

// The mean loss of some samples, and their fraction of the whole batch.
struct ShardLoss {
  Variable loss;
  double share;
};

// What a training step sees of DDP and of FSDP. A step's batch is cut into shards, usually one for
// each rank, and each shard is one forward and backward pass (a micro-batch):
//
//   optimizer.zero_grad();
//   parallel.backward(cross_entropy(model(images), labels));
//   optimizer.step();
//
// Before the update, every rank has the gradient of the whole batch's mean loss, or under FSDP its
// slice of that. The two differ only in how the gradients get there. This class does the rest: it
// gives each shard its own random numbers, averages the buffers, and checks the shares and masks.
//
// A "shard" is always a part of a batch. A rank's part of a parameter under FSDP is a "slice".
//
// All ranks make the same calls in the same order. The model and the group must outlive it.
class Parallelism {
 public:
  Parallelism(const Parallelism&) = delete;
  Parallelism& operator=(const Parallelism&) = delete;
  virtual ~Parallelism();

  // Takes the place of loss.backward(). `loss` is the mean over this rank's samples, and `share` is
  // their fraction of the whole batch. If a step's shares add up to more than 1, or are all 0
  // though there is a loss, every rank throws. Gradients add up over calls until zero_grad().
  void backward(const Variable& loss, double share);
  void backward(const Variable& loss) { backward(loss, 1.0 / group_->size()); }

  // With several shards on a rank: for each of own_shards() in turn, call begin_shard(), run the
  // model, and call backward_shard().
  int64_t shard_count() const { return shard_count_; }
  Range own_shards() const { return own_shards_; }
  void begin_shard(int64_t shard);
  void backward_shard(int64_t shard, const ShardLoss& input);
  // That loop, around `forward`.
  void backward_shards(const std::function<ShardLoss(int64_t shard)>& forward);

  // Whether a shard with no samples must run the model all the same, for its collectives.
  virtual bool needs_every_forward() const = 0;
  // Frees whatever steps have made of the present masks. All ranks call it, or none.
  virtual void forget_masks() {}
  // Live tensors to save and restore, if a resumed run is to have the same bits.
  virtual NamedTensors resume_state() const { return {}; }
  // Saves each step the comparison of shares and masks. All ranks call it, or none.
  void skip_step_checks() { check_.reset(); }

  // Detaches from the model. May be called twice.
  virtual void close();

 protected:
  // Where a backward pass stands among those that one sum over the ranks covers.
  struct Pass {
    int64_t shard;
    bool is_first;
    bool is_last;
  };
  struct Plan {
    int64_t shard_count;
    BufferSync buffers = BufferSync::kMean;
    bool has_fixed_order = false;                // See fixed_order_sum.h.
    std::vector<nn::Parameter> replicated = {};  // Those whose masks all ranks must set alike.
    bool captures_depend_on_masks = false;
  };

  // `name` is a string literal, which errors start with.
  Parallelism(const char* name, ProcessGroup& group);
  // A collective. Checks that all ranks declared the same model, and gives them rank 0's
  // parameters, buffers and masks.
  static void replicate(const nn::Module& model, ProcessGroup& group);
  void check_accumulate(int64_t accumulate) const;
  // A collective, once the model is initialised.
  void set_up(const nn::Module& model, Plan plan);

  // Calls run_backward(), and on the last pass sums the gradients over the ranks.
  virtual void backward_pass(const ShardLoss& input, const Pass& pass) = 0;
  static void run_backward(const ShardLoss& input);

  // backward_pass(), with the state of the step kept around it.
  void run_pass(int64_t shard, const ShardLoss& input, bool is_last);
  void require_open(const char* op) const;
  void require_idle(const char* op) const;
  void require_one_shard_each(const char* op) const;

  ProcessGroup::Link group_;
  bool has_sent_ = false;    // By this pass, so that an error leaves the rank out of step.
  bool has_joined_ = false;  // This rank has run out of data, and only answers the others.
  bool is_local_ = false;    // Steps send nothing, so each rank keeps its own buffers.

 private:
  enum class State { kIdle, kInBackward, kFailed, kClosed };

  double buffer_weight(int64_t shard, double share) const;
  void drop_unfinished_step();

  const char* name_;
  State state_ = State::kIdle;
  int64_t shard_count_ = 0;
  Range own_shards_;
  BufferSync buffer_sync_ = BufferSync::kMean;
  std::unique_ptr<BufferMean> buffers_;                 // Null if there is nothing to do.
  std::vector<std::shared_ptr<Generator>> generators_;  // One, unless parts were initialised apart.
  std::shared_ptr<StepCheck> check_;                    // Null if it is skipped.
  std::optional<double> unsummed_share_;                // Of the passes since the last sum.
};

}  // namespace coppice::dist
