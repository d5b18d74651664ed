#include "autograd/ops/ops.h"
#include "autograd/record_op.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

using ::testing::Each;

class Engine : public ::testing::Test {
 protected:
  Variable leaf(double value, const Shape& shape = {}) {
    return Variable::leaf(Tensor::full(runtime_, shape, value));
  }
  int64_t activation_bytes() { return runtime_.ledger().balance()[Purpose::kActivations]; }

  Runtime runtime_{cpu_device()};
};

TEST_F(Engine, SumsBothSidesOfADiamondBeforeGoingOn) {
  const Variable x = leaf(3);
  const Variable top = x * 2;
  std::vector<double> seen;
  const Hook hook = top.on_gradient([&](const Tensor& grad) {
    seen.push_back(grad.item());
    return grad;
  });
  ((top + 1) * (top * 5)).backward();
  EXPECT_THAT(seen, ElementsAre(65));
  EXPECT_EQ(x.grad().item(), 130);
}

TEST_F(Engine, DoesNotOverwriteAGradientThatIsShared) {
  const Variable a = leaf(1, {2});
  const Variable b = leaf(1, {2});
  const Tensor seed = Tensor::full(runtime_, {2}, 1);
  ((a + b) + (a + a)).backward(seed);
  EXPECT_THAT(a.grad().to_vector<float>(), Each(3));
  EXPECT_THAT(b.grad().to_vector<float>(), Each(1));
  EXPECT_THAT(seed.to_vector<float>(), Each(1));
}

TEST_F(Engine, AccumulatesAcrossPasses) {
  const Variable x = leaf(3);
  const Variable unused = leaf(1);
  (x * x).backward();
  (x * x.detach()).backward();
  EXPECT_EQ(x.grad().item(), 9);
  EXPECT_FALSE(unused.grad().is_defined());
}

TEST_F(Engine, RunsHooksInOrderWhileTheyLive) {
  const Variable x = leaf(0);
  const Hook adds = x.on_gradient([](const Tensor& grad) { return (grad + 1).value(); });
  Hook scales = x.on_gradient([](const Tensor& grad) { return (grad * 10).value(); });
  (x * 2).backward();
  EXPECT_EQ(x.grad().item(), 30);
  scales.reset();
  (x * 2).backward();
  EXPECT_EQ(x.grad().item(), 33);
}

TEST_F(Engine, RecordsAndKeepsNothingUnderNoGrad) {
  const Variable x = leaf(1, {1024});
  const int64_t before = activation_bytes();
  {
    const NoGrad no_grad(runtime_);
    const Variable result = exp(exp(exp(x * 0)));
    EXPECT_EQ(activation_bytes() - before, x.value().bytes());
    EXPECT_THAT(error_of([&] { sum(result).backward(); }), HasSubstr("NoGrad"));
  }
  EXPECT_TRUE(exp(x).requires_grad());
}

TEST_F(Engine, AutocastsProductsAndNotLosses) {
  const Variable images = leaf(1, {2, 3, 4, 4});
  const Variable channels = leaf(1, {3});
  const Variable matrix = leaf(1, {3, 3});
  const Autocast autocast(runtime_, DType::kBFloat16);
  const Variable features =
      batch_norm(conv2d(images, leaf(1, {3, 3, 1, 1})), channels, channels, {}, {});
  const Variable logits = linear(global_avg_pool2d(features), matrix, channels);
  EXPECT_EQ(features.dtype(), DType::kBFloat16);
  EXPECT_EQ(logits.dtype(), DType::kBFloat16);
  EXPECT_EQ(matmul(matrix, matrix).dtype(), DType::kBFloat16);
  EXPECT_EQ(softmax(logits).dtype(), DType::kFloat32);
  EXPECT_EQ(mse_loss(logits, logits).dtype(), DType::kFloat32);
  EXPECT_EQ(cross_entropy(logits, argmax(logits, 1)).dtype(), DType::kFloat32);
  EXPECT_EQ(matmul(cast(matrix, DType::kFloat64), matrix).dtype(), DType::kFloat64);
  const Autocast off(runtime_, DType::kFloat32);
  EXPECT_EQ(matmul(matrix, matrix).dtype(), DType::kFloat32);
}

TEST_F(Engine, NeverRoundsAParametersGradientToBf16) {
  constexpr int64_t kRows = 257;  // The first whole number that bf16 cannot hold.
  const Tensor rows = Tensor::full(runtime_, {kRows, 1}, 1);
  const std::vector<Variable> parameters = {leaf(1, {1, 1, 1, 1}), leaf(1, {1}), leaf(1, {1, 1}),
                                            leaf(1, {1}), leaf(1, {1, 1})};
  const Autocast autocast(runtime_, DType::kBFloat16);
  sum(conv2d(rows.reshape({kRows, 1, 1, 1}), parameters[0], parameters[1])).backward();
  sum(linear(rows, parameters[2], parameters[3])).backward();
  sum(matmul(rows, parameters[4])).backward();
  for (const Variable& parameter : parameters) EXPECT_EQ(parameter.grad().item(), kRows);
}

TEST_F(Engine, PassesSavedTensorsThroughTheHook) {
  const Variable x = leaf(3, {1024});
  const int64_t before = activation_bytes();
  int unpacked = 0;
  Variable loss;
  {
    const SavedTensorHook offload(runtime_, [&](const Tensor& tensor) {
      return [&, shape = tensor.shape(), host = tensor.to_vector<float>()] {
        ++unpacked;
        return Tensor::from(runtime_, shape, host);
      };
    });
    loss = sum(pow(x + 1, 2));
  }
  EXPECT_LT(activation_bytes() - before, x.value().bytes());
  EXPECT_EQ(unpacked, 0);
  loss.backward();
  EXPECT_EQ(unpacked, 1);
  EXPECT_THAT(x.grad().to_vector<float>(), Each(8));
}

TEST_F(Engine, SavesOnlyWhatANeededGradientUses) {
  std::vector<Shape> saved;
  const SavedTensorHook watch(runtime_, [&](const Tensor& tensor) {
    saved.push_back(tensor.shape());
    return [tensor] { return tensor; };
  });
  const Variable images = leaf(1, {1, 2, 3, 3});
  const Variable weight = leaf(1, {4, 2, 1, 1});
  conv2d(images.detach(), weight);
  conv2d(images, weight.detach());
  sum(-(images + images) * 2);
  EXPECT_THAT(saved, ElementsAre(images.shape(), weight.shape()));
}

TEST_F(Engine, NoticesAChangeInPlaceThroughAView) {
  const Variable x = leaf(2, {2});
  const Variable loss = sum(log(x));
  x.value().select(0, 1).fill(5);
  EXPECT_THAT(error_of([&] { loss.backward(); }),
              AllOf(HasSubstr("log: "), HasSubstr("changed in place")));
}

TEST_F(Engine, FreesSavedTensorsAsBackwardPassesThem) {
  Variable x = leaf(1, {1024});
  const Variable start = x;
  const int64_t bytes = x.value().bytes();
  const int64_t before = activation_bytes();
  std::vector<int64_t> live;
  std::vector<Hook> hooks;
  for (int layer = 0; layer < 4; ++layer) {
    x = tanh(x);
    hooks.push_back(x.on_gradient([&](const Tensor& grad) {
      live.push_back((activation_bytes() - before) / bytes);
      return grad;
    }));
  }
  x = sum(x);
  x.backward();
  // The outputs that are still to be passed, and after the first, the gradient on its way.
  EXPECT_THAT(live, ElementsAre(4, 4, 3, 2));
  EXPECT_LT(activation_bytes() - before, bytes);
}

TEST_F(Engine, ExplainsMisuse) {
  const Variable x = leaf(2, {2});
  const Variable loss = sum(x * x);
  loss.backward();
  EXPECT_THAT(error_of([&] { loss.backward(); }), HasSubstr("backward has already passed here"));
  EXPECT_THAT(error_of([&] { (x * x).backward(); }), HasSubstr("more than one element"));
  EXPECT_THAT(error_of([&] { (x * x).backward(Tensor::zeros(runtime_, {3})); }),
              AllOf(HasSubstr("[3]"), HasSubstr("[2]")));
  EXPECT_THAT(error_of([&] { loss.grad(); }), HasSubstr("only a leaf"));
}

TEST_F(Engine, NeitherBackwardNorDestructionRecurses) {
  constexpr int kDepth = 100'000;
  const Variable x = leaf(1, {1, 1});
  for (const bool differentiates : {true, false}) {
    Variable chain = x;
    for (int i = 0; i < kDepth; ++i) chain = transpose(chain, 0, 1);
    if (differentiates) (chain * 7).backward();
  }
  EXPECT_EQ(x.grad().item(), 7);
}

TEST_F(Engine, DifferentiatesAUserDefinedOp) {
  const auto cube = [](const Variable& x) {
    return record_op("cube", pow(x.detach(), 3).value(), {x}, {x.value()}, [](Backward& pass) {
      pass.set(0, pass.grad() * pass.saved(0) * pass.saved(0) * 3);
    });
  };
  const Variable x = leaf(1);
  const Variable result = cube(x * 2) * 5;
  result.backward();
  EXPECT_EQ(result.item(), 40);
  EXPECT_EQ(x.grad().item(), 120);
}

TEST_F(Engine, NamesAUserDefinedOpWhoseGradientDoesNotFit) {
  const Variable x = leaf(1, {2});
  const Variable result = record_op("careless", sum(x.detach()).value(), {x}, {},
                                    [](Backward& pass) { pass.set(0, pass.grad()); });
  EXPECT_EQ(error_of([&] { result.backward(); }),
            "careless: gave a gradient of shape [] for a value of shape [2]");
}

}  // namespace
}  // namespace coppice::test
