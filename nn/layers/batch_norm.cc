#include "nn/layers/batch_norm.h"

#include "autograd/checkpoint.h"
#include "base/text.h"

namespace coppice::nn {

BatchNorm::BatchNorm(int64_t channels, const NormOptions& options, bool takes_images)
    : options_(options),
      takes_images_(takes_images),
      weight_(add_parameter("weight", {{channels}, Initializer::constant(1)})),
      bias_(add_parameter("bias", {{channels}, Initializer::constant(0)})),
      running_mean_(add_buffer("running_mean", {channels}, 0)),
      running_variance_(add_buffer("running_var", {channels}, 1)),
      batches_tracked_(add_buffer("num_batches_tracked", {}, 0, DType::kInt64)) {}

Variable BatchNorm::forward(const Variable& input, const NormFusion& fusion) {
  if (takes_images_ != (input.rank() == 4)) {
    fail_fmt("{}{}",
             takes_images_ ? "BatchNorm2d: the input must be [N, C, H, W], not "
                           : "BatchNorm1d: the input must be [N, C] or [N, C, L], not ",
             input.shape());
  }
  if (is_synchronous()) {
    return sync_batch_norm(
        input, weight_, bias_,
        {running_mean_.value(), running_variance_.value(), batches_tracked_.value()},
        {true, options_.momentum, options_.epsilon, fusion},
        {peers_, "SyncBatchNorm " + path().substr(0, path().size() - 1)});
  }
  Variable output =
      batch_norm(input, weight_, bias_, running_mean_.value(), running_variance_.value(),
                 {is_training(), options_.momentum, options_.epsilon, fusion});
  if (is_training() && !is_recomputing(input.runtime()) &&
      input.shape().count() / input.size(1) >= 2) {
    batches_tracked_.value().add_in_place(Tensor::full(input.runtime(), {}, 1, {DType::kInt64}));
  }
  return output;
}

}  // namespace coppice::nn
