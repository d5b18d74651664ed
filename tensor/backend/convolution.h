#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "tensor/backend/normalization.h"
#include "tensor/backend/view.h"

// Cross-correlation, as in PyTorch. Images [N, C, H, W] and weights [out, in / groups, kH, kW] are
// channels-last with no gaps, and have one floating dtype. Only N may be 0. The strides of axes of
// size 1 are arbitrary, so derive strides from shapes.
//
// `mask` is optional: bool, laid out like the weight. A back end may use it to skip work. Where it
// is false, the weight must be 0, and the weight's gradient is either 0 or its true value.
//
// Where lanes_for() asks for it, a layer's images are all interleaved instead: fp32 and row-major
// [N / lanes, H, W, C, lanes], so that a vector holds one value of several images. Each of its
// passes then has a mask.
namespace coppice::kernel {

class ConvolutionKernels;

// Pairs are (height, width).
struct ConvGeometry {
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> padding{0, 0};
  std::array<int64_t, 2> dilation{1, 1};
  int64_t groups = 1;
};

struct ConvForward {
  using Family = ConvolutionKernels;
  ConvGeometry geometry;
  View input;
  View weight;
  View output;
  View mask;
};

struct ConvBackwardInput {
  using Family = ConvolutionKernels;
  ConvGeometry geometry;
  View grad_output;
  View weight;
  View grad_input;
  View mask;
};

// `grad_weight` has the accumulator's dtype, and is overwritten: with zeros when N = 0. A GPU
// rounds it to the input's dtype anyway, and so takes that dtype too.
struct ConvBackwardWeight {
  using Family = ConvolutionKernels;
  ConvGeometry geometry;
  View grad_output;
  View input;
  View grad_weight;
  View mask;
};

// Both gradients of one layer, for a back end that can share work between them.
struct ConvBackward {
  using Family = ConvolutionKernels;
  ConvBackwardWeight weight;
  ConvBackwardInput input;
};

// A pass, after the norms whose results are its operands. A back end may apply them as it reads,
// and leave those results unwritten. They are fp32, `input` has no residual or hardswish, and
// `grad_output` no activation.
struct NormsAndConv {
  using Pass = std::variant<ConvForward, ConvBackwardInput, ConvBackwardWeight, ConvBackward>;
  std::optional<Normalize> input;
  std::optional<NormalizeBackwardInput> grad_output;
  Pass pass;
};

class ConvolutionKernels {
 public:
  virtual ~ConvolutionKernels() = default;
  virtual void run(const ConvForward& call) = 0;
  virtual void run(const ConvBackwardInput& call) = 0;
  virtual void run(const ConvBackwardWeight& call) = 0;
  virtual void run(const ConvBackward& call) {
    run(call.weight);
    run(call.input);
  }
  virtual void run(const NormsAndConv& call, NormalizationKernels& norms) {
    if (call.input) norms.run(*call.input);
    if (call.grad_output) norms.run(*call.grad_output);
    std::visit([this](const auto& pass) { run(pass); }, call.pass);
  }

  // These two are questions, which a host device answers at once.
  // Whether it would apply the norms as it reads, so that their results need no memory at all.
  virtual bool applies_norms(const NormsAndConv&) { return false; }
  // How many images to interleave for this layer, or 1. Only the mask's data is read.
  virtual int64_t lanes_for(const ConvForward&) { return 1; }
};

}  // namespace coppice::kernel
