#pragma once

#include "dist/ring_plan.h"
#include "dist/transport/transport.h"
#include "tensor/tensor.h"

namespace coppice::dist {

// Queues the plans of ring_plan.h on the communication stream, for any transport and device. Each
// call works in place on a contiguous tensor, which the caller keeps alive until the work is done.
class Ring {
 public:
  // The most that one step receives before it is summed: all the extra memory that a sum needs.
  static constexpr int64_t kSegmentBytes = int64_t{512} << 10;

  Ring(Runtime& runtime, Transport& transport, int rank, int size);

  // Leaves the sum in this rank's chunk, and partial sums in the others.
  void reduce_scatter(const Tensor& tensor);
  void all_gather(const Tensor& tensor);
  void broadcast(const Tensor& tensor, int root);

 private:
  void pass_on(const View& outgoing, const View& incoming);
  void copy_round(const View& data, const RingPlan& plan);

  Stream& stream_;
  Transport& transport_;
  int rank_;
  int size_;
  Tensor scratch_;
};

}  // namespace coppice::dist
