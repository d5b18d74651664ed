// Pins the oracle to values from outside. Those with many digits, and the convolution's and pools',
// are PyTorch's in fp64 for the same pattern(); the rest are worked by hand.

#include "tensor/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensor/backend/backend.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

using namespace kernel;
using Values = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kHuge = int64_t{1} << 60;

class Reference : public ::testing::Test {
 protected:
  Tensor of(const Shape& shape, const Values& values) {
    return Tensor::from(runtime, shape, values).contiguous(Layout::kChannelsLast);
  }
  Tensor integers(const Shape& shape, const std::vector<int64_t>& values) {
    return Tensor::from(runtime, shape, values);
  }
  // (torch.arange(count) * step % 11 - 5).reshape(shape)
  Tensor pattern(const Shape& shape, int step) {
    Values values(shape.count());
    for (int i = 0; i < shape.count(); ++i) values[i] = i * step % 11 - 5;
    return of(shape, values);
  }
  Tensor blank(const Shape& shape, DType dtype = DType::kFloat64) {
    return Tensor::full(runtime, shape, 99, {dtype, Layout::kChannelsLast});
  }
  ::testing::AssertionResult holds(const Tensor& actual, const Values& expected) {
    return is_close(actual, of(actual.shape(), expected), 1e-9);
  }

  Runtime runtime{reference_device()};
};

TEST_F(Reference, UnaryOpsAndTheirDerivatives) {
  struct Point {
    UnaryOp op;
    double x, y, twice_the_slope;
  };
  for (const auto& [op, x, y, grad] : std::vector<Point>{
           {UnaryOp::kAbs, -0.7, 0.7, -2},
           {UnaryOp::kExp, -0.7, 0.4965853038, 0.9931706076},
           {UnaryOp::kLog, 0.7, -0.3566749439, 2.857142857},
           {UnaryOp::kSqrt, 0.7, 0.8366600265, 1.195228609},
           {UnaryOp::kTanh, -0.7, -0.6043677771, 1.26947918},
           {UnaryOp::kSigmoid, -0.7, 0.3318122278, 0.4434257466},
           {UnaryOp::kRelu, -0.7, 0, 0},
           {UnaryOp::kRelu, kNan, kNan, 2},
           {UnaryOp::kGelu, -0.7, -0.1693745566, 0.04677179793},
           {UnaryOp::kLeakyRelu, -0.7, -1.05, 3},
           {UnaryOp::kPow, 0.7, 0.5856620186, 2.50998008},
           {UnaryOp::kScale, 0.7, 1.05, 3},
           {UnaryOp::kShift, 0.7, 2.2, 2},
       }) {
    const Tensor input = of({}, {x});
    const Tensor output = blank({});
    const Tensor in_place = of({}, {2});
    runtime.launch(Unary{op, 1.5, input, output});
    runtime.launch(UnaryBackward{op, 1.5, in_place, saves_output(op) ? output : input, in_place});
    EXPECT_TRUE(holds(output, {y})) << static_cast<int>(op);
    EXPECT_TRUE(holds(in_place, {grad})) << static_cast<int>(op);
  }
}

TEST_F(Reference, BinaryOpsComparisonsAndSelection) {
  const Tensor a = of({5}, {6, 1, 2, kNan, 2});
  const Tensor b = of({5}, {3, 4, 2, 1, kNan});
  const Tensor output = blank({5});
  for (const auto& [op, expected] : std::vector<std::pair<BinaryOp, Values>>{
           {BinaryOp::kAdd, {9, 5, 4, kNan, kNan}},
           {BinaryOp::kSubtract, {3, -3, 0, kNan, kNan}},
           {BinaryOp::kMultiply, {18, 4, 4, kNan, kNan}},
           {BinaryOp::kDivide, {2, 0.25, 1, kNan, kNan}},
           {BinaryOp::kMaximum, {6, 4, 2, kNan, kNan}},
           {BinaryOp::kMinimum, {3, 1, 2, kNan, kNan}},
       }) {
    runtime.launch(Binary{op, a, b, output});
    EXPECT_TRUE(holds(output, expected)) << static_cast<int>(op);
  }
  const Tensor condition = blank({5}, DType::kBool);
  for (const auto& [op, expected] : std::vector<std::pair<CompareOp, Values>>{
           {CompareOp::kEqual, {0, 0, 1, 0, 0}},
           {CompareOp::kLess, {0, 1, 0, 0, 0}},
           {CompareOp::kLessOrEqual, {0, 1, 1, 0, 0}},
       }) {
    runtime.launch(Compare{op, a, b, condition});
    EXPECT_TRUE(holds(condition, expected)) << static_cast<int>(op);
  }
  runtime.launch(Select{condition, a, b, output});
  EXPECT_TRUE(holds(output, {3, 1, 2, 1, kNan}));
}

TEST_F(Reference, IntegersStayExactBeyondFp64) {
  const Tensor values = integers({1, 2, 1}, {kHuge, kHuge + 1}).clone();
  values.add_in_place(integers({}, {2}));
  EXPECT_THAT(values.to_vector<int64_t>(), ElementsAre(kHuge + 2, kHuge + 3));
  const Tensor result = blank({1, 1}, DType::kInt64);
  runtime.launch(Sum{1, values, result});
  EXPECT_THAT(result.to_vector<int64_t>(), ElementsAre(2 * kHuge + 5));
  runtime.launch(FindExtreme{true, values, result});
  EXPECT_THAT(result.to_vector<int64_t>(), ElementsAre(1));
}

TEST_F(Reference, DropoutKeepsItsShareAndFollowsTheSamplesPlace) {
  const Tensor ones = Tensor::full(runtime, {2, 4000}, 1, {.dtype = DType::kFloat64});
  const Tensor both = blank({2, 4000});
  const Tensor second = blank({1, 4000});
  runtime.launch(Dropout{0.75, 7, integers({2}, {5, 10}), ones, both});
  runtime.launch(Dropout{0.75, 7, integers({2}, {5, 11}), ones.slice(0, 0, 1), second});
  EXPECT_TRUE(is_close(both.slice(0, 1, 2), second, 0));
  EXPECT_FALSE(is_close(both.slice(0, 0, 1), second, 0));
  const Values values = both.to_vector<double>();
  EXPECT_NEAR(std::ranges::count(values, 4.0), 2000, 160);  // Four deviations.
  EXPECT_EQ(std::ranges::count(values, 4.0) + std::ranges::count(values, 0.0), 8000);
}

TEST_F(Reference, SumsAndExtremesRunAlongTheMiddleAxis) {
  const Tensor input = of({2, 3, 2}, {1, 5, 7, 5, 7, 2, 0, 3, kNan, 1, kNan, 1});
  const Tensor sums = blank({2, 2});
  runtime.launch(Sum{0.5, input, sums});
  EXPECT_TRUE(holds(sums, {7.5, 6, kNan, 2.5}));
  const Tensor index = blank({2, 2}, DType::kInt64);
  runtime.launch(FindExtreme{true, input, index});
  EXPECT_TRUE(holds(index, {1, 0, 1, 0}));
  runtime.launch(FindExtreme{false, input, index});
  EXPECT_TRUE(holds(index, {0, 2, 1, 1}));
}

TEST_F(Reference, LabelRankBreaksTiesByIndexAndPutsNanFirst) {
  const Tensor scores = of({4}, {2, 5, 2, kNan}).expand({6, 4}).contiguous();
  const Tensor rank = blank({6}, DType::kInt64);
  runtime.launch(LabelRank{scores, integers({6}, {0, 1, 2, 3, 4, -1}), rank});
  EXPECT_TRUE(holds(rank, {2, 1, 3, 4, 4, 4}));
}

TEST_F(Reference, SoftmaxAndLogSoftmax) {
  const Tensor output = blank({2, 3});
  const Tensor grad = blank({2, 3});
  const auto run = [&](bool logarithm) {
    runtime.launch(Softmax{logarithm, pattern({2, 3}, 3), output});
    runtime.launch(SoftmaxBackward{logarithm, pattern({2, 3}, 4), output, grad});
  };
  run(false);
  EXPECT_TRUE(holds(output, {0.002355633081, 0.04731415522, 0.9503302117, 0.9929762721,
                             0.0003331064297, 0.006690621493}));
  EXPECT_TRUE(holds(grad, {-0.01835485343, -0.1794104654, 0.1977653189, -0.05447209422,
                           0.001314152367, 0.05315794186}));
  run(true);
  EXPECT_TRUE(holds(output, {-6.050945764, -3.050945764, -0.05094576352, -0.007048510411,
                             -8.00704851, -5.00704851}));
  EXPECT_TRUE(holds(grad, {-4.992933101, -0.8580575343, 5.850990635, -4, 0, 4}));
}

TEST_F(Reference, GatherAndScatterAddShareOneListAcrossRows) {
  const Tensor table = of({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor index = integers({3, 1}, {1, 0, 1}).expand({2, 3, 2});
  const Tensor picked = blank({2, 3, 2});
  runtime.launch(Gather{"pick", table, index, picked});
  EXPECT_TRUE(holds(picked, {3, 4, 1, 2, 3, 4, 7, 8, 5, 6, 7, 8}));
  runtime.launch(ScatterAdd{"pick", picked, index, table});
  EXPECT_TRUE(holds(table, {2, 4, 9, 12, 10, 12, 21, 24}));
  index.slice(0, 0, 1).slice(2, 0, 1).fill(2);
  EXPECT_EQ(error_of([&] { runtime.launch(Gather{"pick", table, index, picked}); }),
            "pick: index 2 is outside an axis of size 2");
}

TEST_F(Reference, MatmulOfABatchByOneTransposedMatrix) {
  const Tensor a = of({2, 1, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor b = of({2, 3}, {1, 0, -1, 2, 1, 0}).transpose(0, 1).expand({2, 3, 2});
  const Tensor output = blank({2, 1, 2});
  runtime.launch(Matmul{a, b, output});
  EXPECT_TRUE(holds(output, {-2, 4, -2, 13}));
  runtime.launch(Matmul{blank({2, 1, 0}), blank({2, 0, 2}), output});
  EXPECT_TRUE(holds(output, {0, 0, 0, 0}));
}

TEST_F(Reference, ConvolutionWithStridePaddingDilationAndGroups) {
  const ConvGeometry geometry{{2, 1}, {1, 0}, {1, 2}, 2};
  const Tensor input = pattern({1, 4, 3, 4}, 3);
  const Tensor weight = pattern({2, 2, 2, 2}, 7);
  const Tensor output = blank({1, 2, 2, 2});
  const Tensor grad_output = pattern(output.shape(), 4);
  const Tensor grad_input = blank(input.shape());
  const Tensor grad_weight = blank(weight.shape());
  runtime.launch(ConvForward{geometry, input, weight, output});
  runtime.launch(ConvBackwardInput{geometry, grad_output, weight, grad_input});
  runtime.launch(ConvBackwardWeight{geometry, grad_output, input, grad_weight});
  EXPECT_TRUE(holds(output, {7, 28, 29, 13, 38, -17, -24, -38}));
  EXPECT_TRUE(
      holds(grad_input, {10, 2,  -25, -5, -15, 20,  6, -8, -6, 8,  15, -20, -20, -4, 0,  0,
                         3,  -4, -9,  12, 12,  -16, 0, 0,  0,  -4, 0,  -20, 12,  -4, -9, 3,
                         3,  -1, 15,  -5, 0,   20,  0, 4,  -6, 2,  6,  -2,  -15, 5,  -3, 1}));
  EXPECT_TRUE(holds(grad_weight, {-8, -14, 18, 20, -11, 27, -3, -23, -1, 9, 2, 3, -18, 3, -3, 9}));
}

TEST_F(Reference, PoolsWithOverlapAndPadding) {
  const PoolGeometry geometry{{3, 2}, {2, 1}, {1, 0}};
  const Tensor input = pattern({1, 2, 3, 4}, 3);
  const Tensor output = blank({1, 2, 2, 3});
  const Tensor winner = blank(output.shape(), DType::kUInt8);
  const Tensor grad_input = blank(input.shape());
  runtime.launch(MaxPool{geometry, input, output, winner});
  runtime.launch(MaxPoolBackward{geometry, pattern(output.shape(), 4), winner, grad_input});
  EXPECT_TRUE(holds(output, {-1, 2, 5, 0, 3, 5, 2, 5, 5, 3, 5, 5}));
  EXPECT_TRUE(holds(grad_input,
                    {0, 0, 0, 0, 0, -5, -1, 7, 0, -4, 0, 0, 0, 0, 0, 0, 0, -3, 3, 0, 0, -2, 0, 0}));
  runtime.launch(AveragePool{geometry, input, output});
  runtime.launch(AveragePoolBackward{geometry, pattern(output.shape(), 4), grad_input});
  // Six times each, for the window's area.
  runtime.launch(Unary{UnaryOp::kScale, 6, output, output});
  runtime.launch(Unary{UnaryOp::kScale, 6, grad_input, grad_input});
  EXPECT_TRUE(holds(output, {-12, 0, 12, -8, 4, 5, 0, 12, 2, 4, 5, -5}));
  EXPECT_TRUE(holds(grad_input, {-5, -6, 2, 3, -9, -10, 6, 7, -4, -4, 4,  4,
                                 -3, -2, 6, 5, -5, -2,  3, 0, -2, 0,  -3, -5}));
}

TEST_F(Reference, MaxPoolTakesTheFirstOfEqualsOrTheLastNanButNeverPadding) {
  const Tensor input = of({1, 1, 1, 6}, {-HUGE_VAL, 3, 3, kNan, kNan, 1});
  const Tensor winner = blank({1, 1, 1, 4}, DType::kUInt8);
  runtime.launch(MaxPool{{{1, 2}, {1, 2}, {0, 1}}, input, blank(winner.shape()), winner});
  EXPECT_TRUE(holds(winner, {1, 0, 1, 0}));
}

TEST_F(Reference, BatchNormWithResidualAndRelu) {
  const Tensor input = pattern({4, 2}, 3);
  const Tensor weight = of({2}, {2, -0.5});
  const Tensor mean = blank({2});
  const Tensor variance = blank({2});
  const Tensor running_mean = of({2}, {1, 2});
  const Tensor running_variance = of({2}, {3, 4});
  runtime.launch(ChannelMoments{input, mean, variance, {0.1, running_mean, running_variance}});
  EXPECT_TRUE(holds(running_mean, {0.75, 1.95}));
  EXPECT_TRUE(holds(running_variance, {3.933333333, 4.833333333}));

  const ChannelStatistics statistics{mean, variance, 1e-2};
  const Tensor output = blank({4, 2});
  const Tensor bias = of({2}, {0.25, 1});
  runtime.launch(
      Normalize{statistics, weight, bias, input, pattern({4, 2}, 5), Activation::kRelu, output});
  EXPECT_TRUE(holds(output, {0, 1.575085682, 6.89310195, 0, 2.60689805, 0, 5.55034273, 0}));

  const Tensor grad_output = pattern({4, 2}, 4);
  const Tensor grad_weight = blank({2});
  const Tensor grad_bias = blank({2});
  const Tensor grad_input = blank({4, 2});
  const Tensor grad_residual = blank({4, 2});
  runtime.launch(NormalizeBackwardSums{statistics,
                                       weight,
                                       bias,
                                       input,
                                       Activation::kRelu,
                                       output,
                                       grad_output,
                                       {},
                                       grad_residual,
                                       grad_weight,
                                       grad_bias});
  runtime.launch(NormalizeBackwardInput{statistics, 0.25, weight, grad_weight, grad_bias, input,
                                        grad_residual, grad_input});
  EXPECT_TRUE(holds(grad_weight, {-0.9858611699, 1.150171365}));
  EXPECT_TRUE(holds(grad_bias, {0, -1}));
  EXPECT_TRUE(holds(grad_input, {-0.1863128561, 0.06889139654, 2.104802951, -0.002262370395,
                                 -0.1330806115, -0.07989272709, -1.785409484, 0.01326370094}));
  EXPECT_TRUE(holds(grad_residual, {0, -1, 3, 0, 0, 0, -3, 0}));
}

TEST_F(Reference, ThreeStepsOfSgd) {
  for (const bool nesterov : {false, true}) {
    const Tensor weight = pattern({3}, 3);
    const Tensor velocity = of({3}, {0, 0, 0});
    for (const int step : {4, 5, 6}) {
      runtime.launch(
          SgdStep{of({}, {0.1}), 0.9, nesterov, {{0.01, weight, pattern({3}, step), velocity}}});
    }
    EXPECT_TRUE(holds(weight, nesterov ? Values{-0.9422750762, -1.831058916, -0.6298427566}
                                       : Values{-2.169373495, -1.818169498, -0.366965501}));
  }
}

TEST_F(Reference, ThreeStepsOfAdamUnderAMask) {
  const Tensor weight = pattern({4}, 3);
  const Tensor mean = of({4}, {0, 0, 0, 0});
  const Tensor square = mean.clone();
  const Tensor mask = of({4}, {1, 1, 1, 0}).to(DType::kBool);
  for (const int step : {1, 2, 3}) {
    runtime.launch(AdamStep{
        of({}, {0.1}),
        0.9,
        0.99,
        1e-3,
        false,
        {{0.01, weight, pattern({4}, 3 + step), mean, square, mask, integers({}, {step})}}});
  }
  EXPECT_TRUE(holds(weight, {-4.700061129, -1.837897545, 0.7752144496, 0}));
  for (const Tensor& masked : {weight, mean, square}) {
    const double value = masked.select(0, 3).item();
    EXPECT_TRUE(value == 0 && !std::signbit(value));
  }
}

}  // namespace
}  // namespace coppice::test
