#include "autograd/ops/ops.h"
#include "nn/layers.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using test::is_close;

// At 95% sparsity, after one pass. In fp64, the reference back end ignores the masks.
struct PrunedNet : Sequential {
  PrunedNet(Runtime& runtime, DType dtype, bool wants_dense_grads) {
    append<Conv2d>(16, 32, 3, Conv2dOptions{.padding = 1});
    append<Conv2d>(32, 16, 3, Conv2dOptions{.stride = 2, .padding = 1});
    append<Flatten>();
    append<Linear>(256, 100);
    initialize(runtime, 1, dtype);
    for (const Parameter& weight : prunable_parameters(*this)) {
      weight.set_mask((Variable(test::random_tensor(runtime, weight.shape(), 2)) > 1.645).value());
      weight.set_dense_grad(wants_dense_grads);
    }
    input = Variable::leaf(test::random_tensor(runtime, {64, 16, 8, 8}, 3).to(dtype));
    output = forward(input);
    output.backward(test::random_tensor(runtime, output.shape(), 4));
  }

  Variable input;
  Variable output;
};

TEST(SparseLayers, SkipPrunedGradientsUnlessAskedAndAgreeWithFp64) {
  Runtime runtime(cpu_device({.threads = 2}));
  const PrunedNet exact(runtime, DType::kFloat64, true);
  for (const bool wants_dense_grads : {false, true}) {
    const PrunedNet net(runtime, DType::kFloat32, wants_dense_grads);
    EXPECT_TRUE(is_close(net.output.value(), exact.output.value(), 1e-5));
    EXPECT_TRUE(is_close(net.input.grad(), exact.input.grad(), 1e-5));
    const std::vector<Parameter> parameters = net.parameters();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Tensor expected = exact.parameters()[i].grad().clone();
      if (!wants_dense_grads) parameters[i].zero_pruned(expected);
      EXPECT_TRUE(is_close(parameters[i].unmasked_grad(), expected, 1e-4)) << parameters[i].name();
    }
  }
}

}  // namespace
}  // namespace coppice::nn
