#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "dist/ddp/communication_hook.h"
#include "dist/ddp/compressor.h"
#include "dist/parallelism/parallelism.h"

namespace coppice::nn {
class BatchNorm;
}  // namespace coppice::nn

namespace coppice::dist {

class MaskDigest;
class Reducer;

struct DataParallelOptions {
  // PyTorch's bucket_cap_mb. Small buckets start sooner, and large ones cost less for each byte. 0
  // picks a quarter of the model, within 64 KiB and 25 MiB. From three ranks on, the size affects
  // how sums are rounded, unless `shards` is given.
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
  // Instead of `hook`, and not with `shards`. It implies `live_only`.
  std::shared_ptr<Compressor> compressor;
};

// What a step sends.
enum class Traffic {
  kCompressed,  // What the compressor makes of the gradients, if there is one. The default.
  kExact,       // The gradients, and the compressor's state stays as it is.
  // Neither gradients nor buffers, for local SGD. A rank's gradient is scaled by the number of
  // ranks, so that their mean is the whole batch's.
  kNone,
};

// DistributedDataParallel (DDP). Every rank holds the whole model and runs it on its own part of
// each batch. The ranks sum their gradients, so each takes the same step and the copies stay alike.
// The Reducer makes that sum, from the second step on while backward is still running. This class
// adds what is not on its plain path: accumulation, joining, a fixed order and live-only traffic.
//
// A rank with no samples passes backward() an undefined loss, or a share of 0. Ranks may use
// different parameters, and one that no rank used gets no gradient. A step in which this rank
// leaves a parameter unused reads back from the device, and so cannot be captured.
class DataParallel final : public Parallelism {
 public:
  using Options = DataParallelOptions;

  // `model` is initialised. Checks that it is the same model on all ranks, gives them rank 0's
  // parameters, buffers, masks and seed for dropout, and drops any gradients. From then on, all
  // ranks set the same masks between the same steps, or the next step fails.
  DataParallel(nn::Module& model, ProcessGroup& group, const Options& options = {});
  ~DataParallel() override;

  // Adds to this rank's gradients and sends nothing: the next backward() sums them along with its
  // own. Ranks may differ in how often they call it.
  void backward_no_sync(const Variable& loss, double share);

  // All ranks call it between the same steps. A step must then be captured again.
  void set_traffic(Traffic traffic);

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

  bool needs_every_forward() const override;
  // Frees the lists that `live_only` made of the masks. The next step makes them again.
  void forget_masks() override;
  // "bucket_order", and under "compressor/" the compressor's state, of which each rank has its own.
  NamedTensors resume_state() const override;
  // Removes the hooks and frees the gradients, which leaves a plain model.
  void close() override;

 private:
  void backward_pass(const ShardLoss& input, const Pass& pass) override;
  void fill_buckets(const ShardLoss& input, bool overlaps);
  void set_gradients_aside(const Pass& pass);
  void repack_if_masks_changed();
  void tie_capture_to_traffic() const;

  nn::Module& model_;
  std::vector<nn::BatchNorm*> norms_;
  Options options_;
  std::vector<nn::Parameter> frozen_;  // When it was made. They are in no bucket.
  std::unique_ptr<Reducer> reducer_;
  std::unique_ptr<MaskDigest> masks_;  // Null without `live_only`.
  std::string packed_masks_;           // The digest that the buckets' reductions were made for.
  Traffic traffic_ = Traffic::kCompressed;
  std::shared_ptr<int64_t> traffic_changes_ = std::make_shared<int64_t>();  // Captures watch it.
  std::optional<double> largest_share_;   // Over all passes so far.
  std::optional<bool> others_have_data_;  // As of the last sum since joining.
};

}  // namespace coppice::dist
