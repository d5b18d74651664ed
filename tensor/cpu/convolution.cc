// Gives each pass of a convolution to the first algorithm that suits it.

#include <array>
#include <utility>
#include <variant>

#include "tensor/cpu/depthwise/convolution.h"
#include "tensor/cpu/direct/convolution.h"
#include "tensor/cpu/gemm/gemm.h"
#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/norm_coefficients.h"
#include "tensor/cpu/onednn/onednn.h"
#include "tensor/cpu/sparse/convolution.h"
#include "tensor/cpu/winograd/winograd.h"

namespace coppice::cpu {
namespace {

ConvCall call_of(const kernel::ConvForward& call) {
  return {Pass::kForward,
          {call.geometry, images_of(call.input), images_of(call.weight), images_of(call.output)},
          call.mask};
}

ConvCall call_of(const kernel::ConvBackwardInput& call) {
  return {Pass::kBackwardInput,
          {call.geometry, images_of(call.grad_input), images_of(call.weight),
           images_of(call.grad_output)},
          call.mask};
}

ConvCall call_of(const kernel::ConvBackwardWeight& call) {
  return {Pass::kBackwardWeight,
          {call.geometry, images_of(call.input), images_of(call.grad_weight),
           images_of(call.grad_output)},
          call.mask};
}

// The norms that are still to give a call's operands.
class Norms {
 public:
  Norms() = default;
  Norms(const kernel::NormsAndConv& call, kernel::NormalizationKernels* kernels,
        std::array<Scratch, 2>& room)
      : call_(&call), kernels_(kernels) {
    if (call.input) input_ = pending(*call.input, room[0]);
    if (call.grad_output) grad_ = pending(*call.grad_output, room[1]);
  }

  // Runs them, for an algorithm that cannot apply them.
  void run() {
    const kernel::NormsAndConv* call = std::exchange(call_, nullptr);
    if (call != nullptr && call->input) kernels_->run(*call->input);
    if (call != nullptr && call->grad_output) kernels_->run(*call->grad_output);
  }

  // The call, reading the inputs of those that have not run.
  ConvCall applied_in(ConvCall call) const {
    const auto read = [](Images& images, const View& source, const PendingNorm& norm) {
      images.data = source.data;
      images.norm = &norm;
    };
    if (call_ != nullptr && call_->input && call.pass != Pass::kBackwardInput) {
      read(call.layer.input, call_->input->input, input_);
    }
    if (call_ != nullptr && call_->grad_output) {
      read(call.layer.output, call_->grad_output->input, grad_);
    }
    return call;
  }

 private:
  const kernel::NormsAndConv* call_ = nullptr;
  kernel::NormalizationKernels* kernels_ = nullptr;
  PendingNorm input_{};
  PendingNorm grad_{};
};

class Convolution final : public Family<kernel::ConvolutionKernels> {
 public:
  using Family::Family;

  void run(const kernel::ConvForward& call) override { run_if_tuned(call, call.input); }
  void run(const kernel::ConvBackwardInput& call) override { run_if_tuned(call, call.weight); }
  void run(const kernel::ConvBackwardWeight& call) override { run_if_tuned(call, call.input); }
  void run(const kernel::ConvBackward& call) override { run_if_tuned(call, call.input.weight); }

  void run(const kernel::NormsAndConv& call, kernel::NormalizationKernels& kernels) override {
    if (!is_tuned((call.input ? call.input->input : call.grad_output->input).dtype)) {
      return ConvolutionKernels::run(call, kernels);
    }
    std::visit([&](const auto& pass) { dispatch(pass, {call, &kernels, coefficients_}); },
               call.pass);
  }

  bool applies_norms(const kernel::NormsAndConv& call) override {
    const Norms norms(call, nullptr, coefficients_);
    return std::visit([&](const auto& pass) { return can_apply(pass, norms); }, call.pass);
  }

  int64_t lanes_for(const kernel::ConvForward& call) override {
    const bool interleaves =
        call.input.dtype == DType::kFloat32 && sparse_.gains_by_interleaving(call_of(call));
    return interleaves ? context_.loops.lanes : 1;
  }

 private:
  template <class Kernel>
  void run_if_tuned(const Kernel& call, const View& operand) {
    is_tuned(operand.dtype) ? dispatch(call, {}) : context_.reference.run(call);
  }

  ConvAlgorithm& algorithm_for(const ConvCall& call) {
    return **std::ranges::find_if(algorithms_, [&](auto* each) { return each->suits(call); });
  }

  template <class Kernel>
  bool can_apply(const Kernel& kernel_call, const Norms& norms) {
    const ConvCall call = call_of(kernel_call);
    return algorithm_for(call).applies_norms(norms.applied_in(call));
  }

  bool can_apply(const kernel::ConvBackward& both, const Norms& norms) {
    const ConvCall reading_both = norms.applied_in(call_of(both.weight));
    return algorithm_for(call_of(both.input)).applies_norms(reading_both) &&
           can_apply(both.weight, norms);
  }

  template <class Kernel>
  void dispatch(const Kernel& kernel_call, Norms norms) {
    const ConvCall call = call_of(kernel_call);
    ConvAlgorithm& algorithm = algorithm_for(call);
    if (!algorithm.applies_norms(norms.applied_in(call))) norms.run();
    algorithm.run(norms.applied_in(call));
  }

  void dispatch(const kernel::ConvBackward& both, Norms norms) {
    const ConvCall input = call_of(both.input);
    const ConvCall weight = call_of(both.weight);
    ConvAlgorithm& algorithm = algorithm_for(input);
    if (!algorithm.applies_norms(norms.applied_in(weight))) norms.run();  // That reads both.
    if (weight.mask.data == input.mask.data && algorithm.joins_gradients(input)) {
      return algorithm.run_backward(norms.applied_in(input).layer, norms.applied_in(weight).layer);
    }
    algorithm.run(norms.applied_in(input));
    dispatch(both.weight, norms);
  }

  std::array<Scratch, 2> coefficients_{Scratch(context_.ledger), Scratch(context_.ledger)};
  SparseConvolution sparse_{context_};
  const std::unique_ptr<ConvAlgorithm> bf16_ = onednn::make_bf16_convolution(context_);
  const std::unique_ptr<ConvAlgorithm> winograd_ = winograd::make_convolution(context_);
  const std::unique_ptr<ConvAlgorithm> depthwise_ = make_depthwise_convolution(context_);
  const std::unique_ptr<ConvAlgorithm> direct_ = make_direct_convolution(context_);
  const std::unique_ptr<ConvAlgorithm> gemm_ = make_gemm_convolution(context_);
  const std::unique_ptr<ConvAlgorithm> onednn_ = onednn::make_convolution(context_);
  // The last suits every call.
  const std::array<ConvAlgorithm*, 7> algorithms_{&sparse_,         bf16_.get(),   winograd_.get(),
                                                  depthwise_.get(), direct_.get(), gemm_.get(),
                                                  onednn_.get()};
};

}  // namespace

std::unique_ptr<kernel::ConvolutionKernels> make_convolution(const SharedContext& context) {
  return std::make_unique<Convolution>(context);
}

}  // namespace coppice::cpu
