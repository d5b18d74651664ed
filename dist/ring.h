#pragma once

#include "dist/ring_plan.h"
#include "dist/transport/collectives.h"
#include "dist/transport/transport.h"
#include "tensor/tensor.h"

namespace coppice::dist {

// Queues the plans of ring_plan.h on a stream, for any transport and device.
class Ring final : public Collectives {
 public:
  // An all-reduce of at most this many bytes goes by doubling.h instead.
  static constexpr int64_t kSmallBytes = 32 << 10;

  // As large as the most that one step receives before it is summed: all the extra memory needed.
  static Tensor make_scratch(Runtime& runtime);
  // Rings may share their scratch memory if they never run at once.
  Ring(Stream& stream, Transport& transport, int rank, int size, Tensor scratch);

  void all_reduce(const View& data) override;
  // These two take uneven chunks as well.
  void reduce_scatter(const View& data) override;
  void all_gather(const View& data) override;
  void broadcast(const View& data, int root) override;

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
