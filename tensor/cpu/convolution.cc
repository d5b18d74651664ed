// Chooses how each convolution runs: sparse, by Winograd's transform, as a matrix product, or by
// oneDNN.

#include "tensor/cpu/families.h"
#include "tensor/cpu/products.h"
#include "tensor/cpu/sparse_passes.h"
#include "tensor/cpu/sparse_planner.h"
#include "tensor/cpu/winograd.h"

namespace coppice::cpu {
namespace {

ConvLayer layer_of(const kernel::ConvGeometry& geometry, const View& input, const View& weight,
                   const View& output) {
  ConvLayer layer{geometry, images_of(input), images_of(weight), images_of(output)};
  if (!by_product::is_pointwise(layer) || layer.input.count == 0) return layer;
  // Its pixels have no neighbours, so they are one long row, with only one ragged end.
  for (Images* images : {&layer.input, &layer.output}) {
    images->width *= std::exchange(images->count, 1) * std::exchange(images->height, 1);
  }
  return layer;
}

class Convolution final : public Family<kernel::ConvolutionKernels> {
 public:
  explicit Convolution(const SharedContext& context)
      : Family(context), plain_(make_plain_convolution(context)) {}

  void run(const kernel::ConvForward& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const ConvLayer layer = layer_of(call.geometry, call.input, call.weight, call.output);
    if (const SparsePlan* plan = planner_.plan(layer, Direction::kForward, call.mask)) {
      return SparsePass::applying(layer, Direction::kForward).run(context_, *plan);
    }
    if (winograd::suits(layer)) {
      return winograd::apply_weights(context_, layer, Direction::kForward);
    }
    if (!multiplies(layer) || !by_product::is_pointwise(layer)) return plain_->run(call);
    by_product::apply_pointwise(context_, layer, Direction::kForward);
  }

  void run(const kernel::ConvBackwardInput& call) override {
    if (!is_tuned(call.weight.dtype)) return context_.reference.run(call);
    const ConvLayer layer = layer_of(call.geometry, call.grad_input, call.weight, call.grad_output);
    if (const SparsePlan* plan = planner_.plan(layer, Direction::kBackward, call.mask)) {
      return SparsePass::applying(layer, Direction::kBackward).run(context_, *plan);
    }
    if (winograd::suits(layer)) {
      return winograd::apply_weights(context_, layer, Direction::kBackward);
    }
    if (!multiplies(layer) || !by_product::is_pointwise(layer)) return plain_->run(call);
    by_product::apply_pointwise(context_, layer, Direction::kBackward);
  }

  void run(const kernel::ConvBackwardWeight& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const ConvLayer layer = layer_of(call.geometry, call.input, call.grad_weight, call.grad_output);
    if (const SparsePlan* plan = planner_.plan(layer, Direction::kBackward, call.mask)) {
      return SparsePass::correlating(layer).run(context_, *plan);
    }
    if (winograd::suits(layer)) return winograd::backward_weight(context_, layer);
    if (!multiplies(layer) || !by_product::suits_backward_weight(layer)) return plain_->run(call);
    by_product::backward_weight(context_, layer);
  }

  void run(const kernel::ConvBackward& call) override {
    const auto& [weight, input] = call;
    const bool may_be_sparse = is_tuned(input.weight.dtype) && weight.mask.data == input.mask.data;
    const ConvLayer layer =
        layer_of(input.geometry, input.grad_input, input.weight, input.grad_output);
    const SparsePlan* plan =
        may_be_sparse ? planner_.plan(layer, Direction::kBackward, input.mask) : nullptr;
    if (plan == nullptr) return ConvolutionKernels::run(call);
    SparsePass pass = SparsePass::applying(layer, Direction::kBackward);
    pass.correlation = SparsePass::correlating(layer_of(weight.geometry, weight.input,
                                                        weight.grad_weight, weight.grad_output))
                           .correlation;
    pass.run(context_, *plan);
  }

 private:
  bool multiplies(const ConvLayer& layer) const {
    return Product::suits(loops_) && layer.input.count > 0;
  }

  SparsePlanner planner_{context_};
  std::unique_ptr<kernel::ConvolutionKernels> plain_;
};

}  // namespace

std::unique_ptr<kernel::ConvolutionKernels> make_convolution(const SharedContext& context) {
  return std::make_unique<Convolution>(context);
}

}  // namespace coppice::cpu
