#include "tensor/cpu/gemm/gemm.h"

namespace coppice::cpu {
namespace {

constexpr int64_t kLeastPixelsPerPart = 512;
// With fewer output channels, im2col costs more than it gains.
constexpr int64_t kLeastOutputs = 64;

Matrix matrix_of(const Images& images, int64_t pitch, bool is_transposed = false) {
  return {images.data, images.is_bf16, pitch, is_transposed, images.norm};
}

class GemmConvolution final : public ConvAlgorithm {
 public:
  using ConvAlgorithm::ConvAlgorithm;

  bool suits(const ConvCall& call) override {
    const ConvLayer& layer = call.layer;
    if (!Gemm::suits(context_.loops) || layer.input.count == 0) return false;
    if (call.pass != Pass::kBackwardWeight) return layer.is_pointwise();
    return layer.geometry.groups == 1 && layer.geometry.dilation == kOnes &&
           layer.output.channels >= kLeastOutputs;
  }

  void run(const ConvCall& call) override {
    if (call.pass == Pass::kBackwardWeight) return backward_weight(call.layer);
    pointwise(call.layer, call.direction());
  }

  bool applies_norms(const ConvCall& call) const override { return call.layer.is_pointwise(); }

 private:
  void pointwise(const ConvLayer& layer, Direction direction) {
    const Images& source = layer.source(direction);
    const Images& target = layer.target(direction);
    const GemmTiling tiling(1, layer.output_pixels(), target.channels, source.channels,
                            GemmTiling::for_panels(context_));
    run_gemms(context_, tiling, [&](int64_t) {
      return Gemm{
          .a = matrix_of(source, source.channels),
          .b = matrix_of(layer.weight, layer.input.channels, direction == Direction::kForward),
          .c = matrix_of(target, target.channels),
          .depth = {0, source.channels}};
    });
  }

  void backward_weight(const ConvLayer& layer) {
    const int64_t outputs = layer.output.channels;
    const int64_t filter = layer.weights() / outputs;
    const Range pixels{0, layer.output_pixels()};
    // Small weights give too few blocks for the threads, so the pixels are cut as well.
    const int64_t activations = pixels.size() * (outputs + filter);
    const PartialSums partials(
        context_, std::min(pixels.size() / kLeastPixelsPerPart, activations / layer.weights() / 8),
        layer.weights());
    const GemmTiling tiling(partials.count(), outputs, filter, pixels.size() / partials.count(),
                            GemmTiling::for_panels(context_));
    run_gemms(context_, tiling, [&](int64_t part) {
      Gemm gemm{.a = matrix_of(layer.output, outputs, true),
                .b = matrix_of(layer.input, filter),
                .c = matrix_of(layer.weight, filter),
                .depth = pixels.part(part, partials.count()),
                .im2col = layer.is_pointwise() ? nullptr : &layer};
      if (partials.count() > 1) gemm.c.data = partials[part];
      return gemm;
    });
    if (partials.count() > 1) partials.add_into(static_cast<float*>(layer.weight.data));
  }
};

}  // namespace

std::unique_ptr<ConvAlgorithm> make_gemm_convolution(Context& context) {
  return std::make_unique<GemmConvolution>(context);
}

}  // namespace coppice::cpu
