#include <algorithm>
#include <array>

#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

enum Variant { kFamiliar, kOdd, kPruned, kPrunedOdd, kDepthwise, kVariants };

struct Layer {
  kernel::ConvGeometry geometry;
  Shape input;
  Shape weight;
};

Layer square(int64_t batch, int64_t inputs, int64_t outputs, int64_t side, int64_t window,
             int64_t stride, int64_t groups = 1) {
  return {{.stride = {stride, stride}, .padding = {window / 2, window / 2}, .groups = groups},
          {batch, inputs, side, side},
          {outputs, inputs / groups, window, window}};
}

// The kinds of layer for which libraries have kernels of their own.
Layer familiar_layer(Trial& trial) {
  const int64_t batch = trial.between(1, 5);
  const int64_t side = trial.between(5, 8);
  return trial.in_turn({
      square(batch, 1, 16, side, 3, 1),
      square(batch + 1, 16, 16, side, 3, 1),
      square(batch, 16, 32, side, 3, 2),
      square(batch, 16, 32, side, 1, 2),
      square(batch, 100, 17, side, 1, 1),
      square(1, 3, 64, 2 * side, 7, 2),
      square(batch, 17, 17, side, 3, 1, 17),
      square(batch, 32, 32, side, 3, 2, 32),
      square(batch, 8, 24, side, 3, 1, 8),
      square(batch, 32, 32, side, 3, 1, 2),
      square(batch, 64, 64, 1, 3, 1),
      square(batch, 64, 64, 2, 3, 2),
      square(1, 2048, 17, 2, 1, 1),
      square(1, 17, 2048, 2, 1, 1),
      square(19, 3, 16, side, 3, 1),
      square(batch, 3, 1, side, 5, 1),
  });
}

// The layers of ResNets, at sizes that leave ragged patches and squares.
Layer prunable_layer(Trial& trial) {
  const int64_t batch = trial.between(2, 4);
  const auto side = trial.any_of<int64_t>({4, 7, 8, 9});
  return trial.in_turn({square(2 * batch, 16, 16, side, 3, 1),
                        square(batch, 16, 20, 2 * side, 3, 2), square(batch, 40, 18, side, 3, 1),
                        square(batch, 32, 48, 2 * side - 1, 1, 2),
                        square(batch, 140, 33, side, 1, 1)});
}

Layer odd_layer(Trial& trial, bool is_pruned) {
  // Narrow layers and groups never run sparse.
  const auto groups = is_pruned ? 1 : trial.any_of<int64_t>({1, 1, 2, 3});
  const int64_t inputs = trial.any_of<int64_t>({1, 2, 3, 5, 17}) + (is_pruned ? 14 : 0);
  const int64_t outputs = trial.any_of<int64_t>({1, 2, 4, 9}) + (is_pruned ? 14 : 0);
  Layer layer{{.groups = groups},
              {trial.between(1, is_pruned ? 8 : 19), groups * inputs, 0, 0},
              {groups * outputs, inputs, 0, 0}};
  kernel::ConvGeometry& geometry = layer.geometry;
  for (const int axis : {0, 1}) {
    layer.weight[2 + axis] = trial.between(1, 4);
    geometry.stride[axis] = trial.between(1, 3);
    geometry.padding[axis] = trial.between(0, 2);
    geometry.dilation[axis] = trial.between(1, 2);
    const int64_t span = (layer.weight[2 + axis] - 1) * geometry.dilation[axis] + 1;
    layer.input[2 + axis] =
        std::max<int64_t>(span - 2 * geometry.padding[axis], 1) + trial.between(0, 5);
  }
  return layer;
}

// Images as narrow as the filter or narrower, and channels that leave part of a vector.
Layer depthwise_layer(Trial& trial) {
  const int64_t batch = trial.between(1, 2);
  const auto channels = trial.any_of<int64_t>({16, 17, 23, 32});
  Layer layer =
      square(batch, channels, channels, 0, trial.flag(0) ? 5 : 3, trial.flag(1) ? 2 : 1, channels);
  layer.input[2] = trial.between(1, 6);
  layer.input[3] = trial.flag(2) ? trial.between(1, 6) : trial.between(7, 19);
  return layer;
}

Layer large_layer(Trial& trial) {
  return trial.in_turn({square(19, 16, 16, 17, 3, 1), square(3, 3, 64, 40, 7, 2),
                        square(11, 256, 96, 7, 1, 1), square(5, 128, 160, 6, 3, 2),
                        square(2, 80, 48, 7, 3, 1), square(9, 8, 8, 9, 3, 1),
                        square(2, 72, 40, 7, 3, 1), square(2, 20, 28, 37, 3, 1)});
}

Layer draw_layer(Trial& trial) {
  if (trial.is_large()) return large_layer(trial);
  if (trial.variant() == kFamiliar) return familiar_layer(trial);
  if (trial.variant() == kDepthwise) return depthwise_layer(trial);
  return trial.variant() == kPruned ? prunable_layer(trial)
                                    : odd_layer(trial, trial.variant() == kPrunedOdd);
}

struct Problem {
  kernel::ConvGeometry geometry;
  Spec input;
  Spec weight;
  Spec output;
};

Spec image_with_arbitrary_strides(Trial& trial, const Shape& shape) {
  Spec spec = image(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) (*spec.strides)[axis] = trial.between(1, 50);
  }
  return spec;
}

Problem draw_problem(Trial& trial) {
  Layer layer = draw_layer(trial);
  if (trial.is_empty()) layer.input[0] = 0;
  const auto& [stride, padding, dilation, groups] = layer.geometry;
  trial.note("stride {}x{} padding {}x{} dilation {}x{} groups {}", stride[0], stride[1],
             padding[0], padding[1], dilation[0], dilation[1], groups);
  Shape output = {layer.input[0], layer.weight[0]};
  for (const int axis : {0, 1}) {
    const int64_t span = (layer.weight[2 + axis] - 1) * dilation[axis] + 1;
    output.push_back((layer.input[2 + axis] + 2 * padding[axis] - span) / stride[axis] + 1);
  }
  return {layer.geometry, image_with_arbitrary_strides(trial, layer.input),
          image_with_arbitrary_strides(trial, layer.weight),
          image_with_arbitrary_strides(trial, output)};
}

// Operands are drawn in braces, where the order is defined.
kernel::ConvBackwardInput input_call(Trial& trial, const Problem& conv, const Pruning& pruning,
                                     const View& grad_output) {
  return {conv.geometry, grad_output, pruning.weights(), trial.output(conv.input, sum_of_terms()),
          pruning.mask()};
}

kernel::ConvBackwardWeight weight_call(Trial& trial, const Problem& conv, const Pruning& pruning,
                                       const View& grad_output, bool rounds_to_input_dtype) {
  Spec grad_weight = conv.weight;
  grad_weight.dtype = rounds_to_input_dtype && trial.flag(0) ? trial.dtype() : trial.accumulator();
  Tolerance tolerance = sum_of_terms();
  if (rounds_to_input_dtype) tolerance.rounded_to = trial.dtype();
  return {conv.geometry, grad_output, trial.input(conv.input),
          trial.output(grad_weight, pruning.for_gradient(tolerance)), pruning.mask()};
}

// The same layer, on one or two sets of interleaved images.
Problem interleaved(Trial& trial, Problem conv, int64_t lanes) {
  const int64_t sets = trial.between(1, 2);
  for (Spec* images : {&conv.input, &conv.output}) {
    const Shape& shape = images->shape;
    *images = {{sets, shape[2], shape[3], shape[1], lanes}};
  }
  return conv;
}

// A norm's operands and result, as it and the convolution see them. No term of the norm is
// subtracted, so that the magnitudes of the inputs give the magnitudes of all terms.
struct NormedImages {
  NormedImages(Trial& trial, const Spec& images)
      : channels{{images.shape[images.shape.rank() == 5 ? 3 : 1]}},
        statistics{trial.input(channels, trial.uniform(0, 0)),
                   trial.input(channels, trial.uniform(0.5, 2)), 1e-5},
        weight(trial.input(channels)),
        bias(trial.input(channels)),
        input(trial.input(images)),
        result(trial.input(images)) {
    // It may be left unwritten.
    result.tolerance = Tolerance{[](const Element&) { return 0x1p40; }};
  }

  View rows_of(View images) const {
    const int64_t lanes = images.shape.rank() == 5 ? images.shape[4] : 1;
    images.shape = {images.count() / channels.shape[0] / lanes, channels.shape[0]};
    if (lanes > 1) images.shape.push_back(lanes);
    images.strides = strides_for(images.shape, Layout::kRowMajor);
    return images;
  }

  Spec channels;
  kernel::ChannelStatistics statistics;
  View weight;
  View bias;
  View input;
  Operand& result;
};

void norms_and_conv(Trial& trial, int64_t lanes, bool is_forward) {
  Problem conv = draw_problem(trial);
  const bool is_pruned = trial.variant() == kPruned || trial.variant() == kPrunedOdd;
  if (trial.variant() == kPruned && !trial.is_large() && !trial.is_empty())
    conv = interleaved(trial, conv, lanes);
  const Pruning pruning(trial, conv.weight, is_pruned);
  const NormedImages x(trial, conv.input);
  kernel::NormsAndConv call{kernel::Normalize{x.statistics,
                                              x.weight,
                                              x.bias,
                                              x.rows_of(x.input),
                                              {},
                                              static_cast<kernel::Activation>(trial.between(0, 2)),
                                              x.rows_of(x.result)}};
  if (is_forward) {
    call.pass = kernel::ConvForward{conv.geometry, x.result, pruning.weights(),
                                    trial.output(conv.output, sum_of_terms()), pruning.mask()};
    return trial.launch(call);
  }
  const NormedImages dy(trial, conv.output);
  call.grad_output = {dy.statistics,
                      -0.5,
                      dy.weight,
                      trial.input(dy.channels),
                      dy.bias,
                      dy.rows_of(dy.input),
                      dy.rows_of(trial.input(conv.output)),
                      dy.rows_of(dy.result)};
  call.pass = kernel::ConvBackward{
      {conv.geometry, dy.result, x.result,
       trial.output(conv.weight, pruning.for_gradient(sum_of_terms())), pruning.mask()},
      input_call(trial, conv, pruning, dy.result)};
  trial.launch(call);
}

}  // namespace

std::vector<Case> fused_convolution_cases(int64_t lanes) {
  return {{"NormsAndConvForward",
           {DType::kFloat32},
           [=](Trial& trial) { norms_and_conv(trial, lanes, true); },
           kVariants,
           3},
          {"NormsAndConvBackward",
           {DType::kFloat32},
           [=](Trial& trial) { norms_and_conv(trial, lanes, false); },
           kVariants,
           3}};
}

std::vector<Case> convolution_cases(bool bf16_weight_gradients) {
  const auto case_of = [](const char* name, auto call_of, int large_rounds) {
    const auto run = [=](Trial& trial) {
      const Problem conv = draw_problem(trial);
      const Pruning pruning(trial, conv.weight,
                            trial.variant() == kPruned || trial.variant() == kPrunedOdd);
      trial.launch(call_of(trial, conv, pruning));
    };
    return Case{name, floating(), run, kVariants, large_rounds};
  };
  const auto forward = [](Trial& trial, const Problem& conv, const Pruning& pruning) {
    return kernel::ConvForward{conv.geometry, trial.input(conv.input), pruning.weights(),
                               trial.output(conv.output, sum_of_terms()), pruning.mask()};
  };
  const auto backward_input = [](Trial& trial, const Problem& conv, const Pruning& pruning) {
    return input_call(trial, conv, pruning, trial.input(conv.output));
  };
  const auto backward_weight = [=](Trial& trial, const Problem& conv, const Pruning& pruning) {
    return weight_call(trial, conv, pruning, trial.input(conv.output), bf16_weight_gradients);
  };
  const auto backward = [=](Trial& trial, const Problem& conv, const Pruning& pruning) {
    const View grad = trial.input(conv.output);
    return kernel::ConvBackward{weight_call(trial, conv, pruning, grad, bf16_weight_gradients),
                                input_call(trial, conv, pruning, grad)};
  };
  return {case_of("ConvForward", forward, 8), case_of("ConvBackwardInput", backward_input, 8),
          case_of("ConvBackwardWeight", backward_weight, 8),
          case_of("ConvBothGradients", backward, 1)};
}

}  // namespace coppice::conformance
