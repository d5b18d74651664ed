#pragma once

#include <optional>
#include <vector>

#include "dist/collectives/fixed_order_sum.h"
#include "nn/module.h"

namespace coppice::dist {

// Gives a model's floating buffers, such as norm statistics, their weighted mean over the shards of
// a step. The others, such as counters, take shard 0's values. Each shard starts from the buffers
// as the step found them, so it does not matter which shards share a rank.
//
// The mean is taken in fp64, where that of equal fp32 values is exact.
class BufferMean {
 public:
  // Unless `shards` is 0, which means one for each rank, the sum follows the order of
  // fixed_order_sum.h.
  BufferMean(const nn::Module& model, int64_t shards, const ProcessGroup& group);

  // Before the first of several shards on this rank.
  void note_start() const;
  // After a shard other than this rank's last. Puts the buffers back as they were at the start.
  void set_aside(int64_t shard, double weight) const;
  // After the last: a collective. If no shard had any weight, the floating buffers stay.
  void average(ProcessGroup& group, int64_t shard, double weight) const;

 private:
  // Tensors, and room to lay them end to end in one dtype.
  class Bundle {
   public:
    Bundle(const nn::Module& model, DType dtype, Runtime& runtime);
    void gather() const;
    void scatter() const;
    bool is_empty() const { return flat.count() == 0; }

    Tensor flat;

   private:
    std::vector<Tensor> members_;
    std::vector<Tensor> places_;
  };

  void take(int64_t shard, double weight) const;

  Bundle statistics_;
  Bundle counters_;
  Tensor statistics_at_start_;
  Tensor counters_at_start_;
  Tensor weighted_;        // The statistics times the weight, and then the weight.
  Tensor first_counters_;  // Shard 0's, or zeros on a rank that lacks it.
  std::optional<FixedOrderSum> fixed_order_sum_;
};

}  // namespace coppice::dist
