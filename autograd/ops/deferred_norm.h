#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "tensor/backend/convolution.h"
#include "tensor/deferred.h"

// The two passes of batch norm that give a whole image. On a CPU they cost a trip through memory
// and little else, so they wait for the next convolution, which applies them as it reads.
namespace coppice::internal {

// Views `x`, whose channels are innermost, as [values per channel, channels]. Interleaved images
// keep their lanes as a third axis, and an undefined tensor stays so.
Tensor to_rows(const Tensor& x);

// As the kernels take it: with the channels innermost, or interleaved. Copies only if it must.
Tensor packed(const Tensor& x, int64_t lanes = 1);

// Room for a norm's result on `x`, of which to_rows() is a view.
Tensor empty_norm_result(const Tensor& x);

// Kernel is Normalize or NormalizeBackwardInput. Its `statistics` hold only the epsilon.
template <class Kernel>
class DeferredNorm final : public Deferred {
 public:
  // `kOther` is the residual, or the gradient. The last two are the bias alone, or the gradients of
  // the weight and the bias.
  enum Operand { kInput, kOther, kMean, kVariance, kWeight, kFirstExtra, kSecondExtra };

  // The result, which is deferred where a convolution could apply it. Otherwise it is computed now,
  // in `room` if that is given. Only a GPU, which defers nothing, has other views in `settings`.
  static Tensor apply(const Kernel& settings, std::vector<Tensor> operands,
                      const Tensor& room = {});

  // `result` may be undefined.
  Kernel call(const Tensor& result) const;

 private:
  DeferredNorm(Kernel settings, std::vector<Tensor> operands)
      : Deferred(std::move(operands)), settings_(std::move(settings)) {}
  void compute(const Tensor& result) const override;

  Kernel settings_;
};

// Launches a pass of a convolution, which `pass_of` makes from views of `input` and `grad_output`.
// Either may be undefined. If a norm is still to compute one, the pass applies it where it can.
void launch_through_norms(
    Runtime& runtime, const Tensor& input, const Tensor& grad_output,
    const std::function<kernel::NormsAndConv::Pass(const View& input, const View& grad_output)>&
        pass_of);

}  // namespace coppice::internal
