#include "autograd/gradcheck.h"

#include <cmath>

#include "autograd/ops/ops.h"
#include "autograd/record_op.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

using In = const std::vector<Variable>&;

class Gradcheck : public ::testing::Test {
 protected:
  // What the check says of a * b, where `grad_b` stands for the gradient of b.
  std::string verdict(const std::function<Variable(const Variable& right_one)>& grad_b) {
    const auto product = [&](In x) {
      return record_op("product", (x[0].detach() * x[1].detach()).value(), x,
                       {x[0].value(), x[1].value()}, [&](Backward& pass) {
                         pass.set(0, pass.grad() * pass.saved(1));
                         pass.set(1, grad_b(pass.grad() * pass.saved(0)));
                       });
    };
    return error_of([&] { gradcheck(product, {a_, b_}); });
  }

  Runtime runtime_{cpu_device()};
  Variable a_ = Variable::leaf(Tensor::from<float>(runtime_, {2, 2}, {1, 2, 3, 4}));
  Variable b_ = Variable::leaf(Tensor::from<double>(runtime_, {2, 2}, {5, 6, 7, 8}));
};

TEST_F(Gradcheck, PassesARightBackwardAndLeavesItsInputsAlone) {
  EXPECT_EQ(verdict([](const Variable& grad) { return grad; }), "(no error)");
  EXPECT_FALSE(b_.grad().is_defined());
  EXPECT_THAT(b_.value().to_vector<double>(), ElementsAre(5, 6, 7, 8));

  const Tensor images = random_tensor(runtime_, {2, 2, 3, 3}, 1, {.layout = Layout::kChannelsLast});
  const Tensor weight = random_tensor(runtime_, {3, 2, 3, 3}, 2);
  const Tensor labels = Tensor::from<int64_t>(runtime_, {2}, {0, 2});
  gradcheck([](In x) { return cross_entropy(flatten(conv2d(x[0], x[1], x[2]), 1), x[3]); },
            {Variable::leaf(images), weight, {}, labels});
}

TEST_F(Gradcheck, NamesTheInputAndElementThatAreWrong) {
  const Tensor spoil = Tensor::from<double>(runtime_, {2, 2}, {1, 1, 1.01, 1});
  EXPECT_EQ(verdict([&](const Variable& grad) { return grad * spoil; }),
            "gradcheck: input 1, element [1, 0]: backward gives 3.03 as the derivative of element "
            "[1, 0] of the result, but finite differences give 3");
}

TEST_F(Gradcheck, RefusesAFunctionThatIgnoresItsArgument) {
  EXPECT_THAT(error_of([&] { gradcheck([&](In) { return b_ * b_; }, {b_}); }),
              HasSubstr("nothing was checked"));
}

TEST_F(Gradcheck, CatchesTheUsualMistakes) {
  EXPECT_THAT(verdict([](const Variable& grad) { return transpose(grad, 0, 1); }),
              HasSubstr("input 1, element [0, 1]"));
  EXPECT_THAT(verdict([](const Variable&) { return Variable(); }), HasSubstr("backward gives 0 "));
  EXPECT_THAT(verdict([](const Variable& grad) { return grad * NAN; }), HasSubstr("nan"));
  EXPECT_THAT(verdict([](const Variable& grad) { return abs(grad); }), HasSubstr("pass.grad()"));
  const auto ignores_incoming = [](In x) {
    return record_op("total", sum(x[0].detach()).value(), x, {x[0].value()},
                     [](Backward& pass) { pass.set(0, pass.saved(0) * 0 + 1); });
  };
  EXPECT_THAT(error_of([&] { gradcheck(ignores_incoming, {a_}); }), HasSubstr("pass.grad()"));
  EXPECT_THAT(error_of([&] { gradcheck([](In x) { return x[0].detach() * 2; }, {a_}); }),
              HasSubstr("backward gives 0 "));
}

TEST_F(Gradcheck, ExplainsWhatItCannotCheck) {
  const auto refusal = [&](const std::function<Variable(In)>& function, const Variable& input) {
    return error_of([&] { gradcheck(function, {input}); });
  };
  const auto twice = [](In x) { return x[0] * 2; };
  EXPECT_THAT(refusal(twice, a_.detach()), HasSubstr("Variable::leaf"));
  EXPECT_THAT(refusal([](In x) { return cast(x[0], DType::kFloat32); }, a_), HasSubstr("fp64"));
  EXPECT_THAT(refusal([](In x) { return log(-x[0]); }, a_), HasSubstr("not finite"));
  int calls = 0;
  EXPECT_THAT(refusal([&](In x) { return x[0] * ++calls; }, a_), HasSubstr("another result"));
  const NoGrad no_grad(runtime_);
  EXPECT_THAT(refusal(twice, a_), HasSubstr("NoGrad"));
}

}  // namespace
}  // namespace coppice::test
