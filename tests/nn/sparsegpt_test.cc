#include "nn/prune/sparsegpt.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "autograd/ops/ops.h"
#include "nn/prune/allocation.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/fixtures/fixtures.h"

namespace coppice::nn {
namespace {

class SparseGpt : public ::testing::Test {
 protected:
  Tensor input(const std::string& layer) const {
    return fixture_.at(layer + "/input").to(DType::kFloat32);
  }
  Tensor weight(const std::string& layer) const {
    return fixture_.at(layer + "/weight").contiguous(Layout::kChannelsLast).clone();
  }

  // From two batches.
  Reconstruction reconstruction(const std::string& layer, const Tensor& inputs,
                                const std::optional<Pattern>& pattern = {}) {
    const ConvOptions options = layer == "strided"
                                    ? ConvOptions{.stride = 2, .padding = 1}
                                    : ConvOptions{.padding = {2, 1}, .dilation = 2, .groups = 2};
    const Graph graph = coppice::trace_graph(
        [&](const std::vector<Variable>& x) {
          return std::vector{layer == "linear" ? linear(x[0], weight(layer), {})
                                               : conv2d(x[0], weight(layer), {}, options)};
        },
        {inputs});
    InputHessian hessian(runtime_, graph.ops.back(), weight(layer).shape(), pattern);
    hessian.add(graph.ops.back(), inputs.slice(0, 0, 3));
    hessian.add(graph.ops.back(), inputs.slice(0, 3, inputs.size(0)));
    return Reconstruction(std::move(hessian));
  }

  // It keeps the last weights in memory.
  Tensor mask(const Shape& shape, double sparsity) {
    const Tensor keeps = Tensor::full(runtime_, shape, 1, {DType::kBool, Layout::kChannelsLast});
    keeps.flat().slice(0, 0, share_of(shape.count(), sparsity)).fill(0);
    return keeps;
  }

  Runtime runtime_{cpu_device()};
  NamedTensors fixture_ = test::load_fixture(runtime_, "sparsegpt");
};

TEST_F(SparseGpt, GivesThePapersWeights) {
  for (const std::string layer : {"linear", "strided", "grouped"}) {
    for (const std::string kind : {"/unstructured", "/2:4"}) {
      const auto pattern = kind == "/2:4" ? std::optional(Pattern()) : std::nullopt;
      const Tensor values = weight(layer);
      const Tensor keeps = mask(values.shape(), pattern ? 0 : 0.7);
      if (pattern) keeps.flat().slice(0, 0, keeps.count(), 2).fill(0);
      reconstruction(layer, input(layer), pattern).prune(values, mask(values.shape(), 0), keeps);

      const Tensor expected = fixture_.at(layer + kind);
      EXPECT_EQ(keeps.to_vector<uint8_t>(), not_equal(expected, 0).value().to_vector<uint8_t>());
      EXPECT_TRUE(allclose(values, expected, {.rtol = 0, .atol = 1e-3})) << layer << kind;
    }
  }
}

TEST_F(SparseGpt, MeetsItsCountAndRevivesNothing) {
  const Tensor values = weight("linear");
  const Tensor live = mask(values.shape(), 0.3);
  values.copy_from(where(live, values, 0).value());
  const Tensor keeps = mask(values.shape(), 0.55);
  reconstruction("linear", input("linear")).prune(values, live, keeps);
  EXPECT_EQ(sum(keeps).item(), 540);
  EXPECT_EQ(sum(where(live, 0, keeps)).item(), 0);
  EXPECT_EQ(sum(not_equal(values, 0)).item(), 540);
}

TEST_F(SparseGpt, InputsThatAreAllZeroCorrectNothingAndNaNsAreAnError) {
  const Tensor values = weight("linear");
  const Tensor inputs = Tensor::zeros(runtime_, {5, 300});
  const Tensor keeps = mask(values.shape(), 0.5);
  reconstruction("linear", inputs).prune(values, mask(values.shape(), 0), keeps);
  EXPECT_TRUE(allclose(values, where(keeps, weight("linear"), 0).value()));

  inputs.select(0, 4).select(0, 7).fill(NAN);
  EXPECT_THAT([&] { reconstruction("linear", inputs); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("not finite")));
}

}  // namespace
}  // namespace coppice::nn
