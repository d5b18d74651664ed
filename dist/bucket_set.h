#pragma once

#include <cstdint>
#include <vector>

#include "dist/gradient_bucket.h"

namespace coppice::dist {

// All the buckets of a model: which parameter is in which, and which are full.
//
// They start in reverse order of declaration, a guess at the order in which backward reaches the
// parameters. settle() rebuilds them once, in the order in which it really did.
class BucketSet {
 public:
  // A bucket is closed once it holds `bucket_bytes` or more. For `shards`, see GradientBucket.
  BucketSet(std::vector<nn::Parameter> parameters, int64_t bucket_bytes, int64_t shards,
            ProcessGroup& group);
  BucketSet(const BucketSet&) = delete;
  BucketSet& operator=(const BucketSet&) = delete;
  // Frees the gradients.
  ~BucketSet();

  const std::vector<nn::Parameter>& parameters() const { return parameters_; }
  std::vector<GradientBucket>& all() { return buckets_; }
  int count() const { return static_cast<int>(buckets_.size()); }

  void begin_pass();
  // `parameter` is an index into parameters().
  void note_arrival(int64_t parameter);
  bool is_full(size_t bucket) const { return awaited_[bucket] == 0; }

  bool is_settled() const { return is_settled_; }
  // A collective. Adopts rank 0's order(), or if that has none, its order of arrival in this pass.
  void settle(ProcessGroup& group);
  // For when the gradients' addresses may not change any more.
  void keep_as_they_are() { is_settled_ = true; }
  // int64 indices into parameters(), or -1 in each place while no order has been adopted.
  const Tensor& order() const { return order_; }

  // Between steps. A collective if a mask has changed since the last call, and otherwise free.
  void follow_masks(ProcessGroup& group);
  void forget_masks(const ProcessGroup& group);

 private:
  // Adds the parameters that `order` lacks, last first.
  std::vector<int64_t> completed(std::vector<int64_t> order) const;
  void trace_arrival(size_t bucket) const;
  void build(const std::vector<int64_t>& order, const ProcessGroup& group);

  std::vector<nn::Parameter> parameters_;
  int64_t bucket_bytes_;
  int64_t shards_;
  bool is_settled_;
  Tensor order_;
  std::vector<GradientBucket> buckets_;
  std::vector<size_t> bucket_of_;  // For each parameter.
  std::vector<size_t> awaited_;    // For each bucket, the gradients that this pass has yet to give.
  std::vector<int64_t> arrivals_;
};

}  // namespace coppice::dist
