// What the table of op_cases.cc cannot show: dtypes, ties, layouts, randomness and errors.

#include "autograd/ops/ops.h"

#include <cmath>

#include "autograd/generator.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/autograd/exact_numbers.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

using ::testing::Each;
using ::testing::StartsWith;

std::vector<double> values(const Variable& x) { return x.value().to_vector<double>(); }

class Ops : public ::testing::Test {
 protected:
  Tensor floats(const Shape& shape, const std::vector<float>& elements) {
    return Tensor::from(runtime_, shape, elements);
  }
  Tensor integers(const Shape& shape, const std::vector<int64_t>& elements) {
    return Tensor::from(runtime_, shape, elements);
  }
  Tensor ones(const Shape& shape, DType dtype = DType::kFloat32) {
    return Tensor::full(runtime_, shape, 1, {dtype, Layout::kChannelsLast});
  }
  void seek(uint64_t seed, int64_t first_sample) {
    runtime_.state<RandomState>().seek(runtime_, RandomKey(seed), first_sample);
  }
  int64_t activation_bytes() { return runtime_.ledger().balance()[Purpose::kActivations]; }

  Runtime runtime_{cpu_device()};
};

TEST_F(Ops, PromoteDtypes) {
  const Tensor bytes = ones({2}, DType::kUInt8);
  const Tensor half = ones({2}, DType::kBFloat16);
  EXPECT_EQ((bytes + bytes).dtype(), DType::kInt64);
  EXPECT_EQ((bytes * 2).dtype(), DType::kInt64);
  EXPECT_EQ((bytes * 2.0).dtype(), DType::kFloat32);
  EXPECT_EQ((bytes + half).dtype(), DType::kBFloat16);
  EXPECT_EQ((half * 2.5).dtype(), DType::kBFloat16);
  EXPECT_EQ((half + ones({2})).dtype(), DType::kFloat32);
  EXPECT_EQ(sum(bytes > 0).dtype(), DType::kInt64);
  EXPECT_THAT(values(integers({2}, {1, 7}) / 2), ElementsAre(0.5, 3.5));
  EXPECT_THAT(values(-integers({2}, {1, 7})), ElementsAre(-1, -7));
  EXPECT_EQ(mean(integers({2}, {1, 2})).item(), 1.5);
}

TEST_F(Ops, LoseNoDigitOfInt64OrFp64) { expect_exact_numbers(runtime_); }

// How many of the ops that take an axis compile when it is a T.
template <class T>
constexpr int kOpsThatTake = []() {
  int count = 0;
#define COUNT(call) count += requires(const Variable& x, T axis) { call; }
  COUNT(sum(x, axis));
  COUNT(mean(x, axis));
  COUNT(variance(x, axis));
  COUNT(max(x, axis));
  COUNT(min(x, axis));
  COUNT(argmax(x, axis));
  COUNT(argmin(x, axis));
  COUNT(softmax(x, axis));
  COUNT(log_softmax(x, axis));
  COUNT(slice(x, axis, 0, 1));
  COUNT(select(x, axis, 0));
  COUNT(index_select(x, axis, x));
  COUNT(gather(x, axis, x));
  COUNT(flatten(x, axis));
  COUNT(flatten(x, 0, axis));
  COUNT(transpose(x, axis, 0));
  COUNT(transpose(x, 0, axis));
  COUNT(squeeze(x, axis));
  COUNT(unsqueeze(x, axis));
  COUNT(cat({x, x}, axis));
  COUNT(stack({x, x}, axis));
  COUNT(cumsum(x, axis));
  COUNT(sort(x, axis));
  COUNT(topk(x, 1, axis));
  COUNT(scatter(x, axis, x, x));
#undef COUNT
  return count;
}();

TEST_F(Ops, TakeOnlyIntegersAsAxes) {
  EXPECT_THAT((std::array{kOpsThatTake<int>, kOpsThatTake<int64_t>, kOpsThatTake<size_t>}),
              Each(25));
  EXPECT_THAT((std::array{kOpsThatTake<double>, kOpsThatTake<float>, kOpsThatTake<bool>}), Each(0));
}

TEST_F(Ops, GiveEachGradientItsInputsDtype) {
  const Variable half = Variable::leaf(ones({2}, DType::kBFloat16));
  const Variable full = Variable::leaf(floats({2}, {3, 5}));
  sum(cast(half * full, DType::kFloat64)).backward();
  EXPECT_EQ(half.grad().dtype(), DType::kBFloat16);
  EXPECT_EQ(full.grad().dtype(), DType::kFloat32);
  EXPECT_THAT(values(half.grad()), ElementsAre(3, 5));
  EXPECT_THAT(values(full.grad()), ElementsAre(1, 1));
  EXPECT_FALSE(cast(full, DType::kInt64).requires_grad());
}

TEST_F(Ops, LeaveTheCLibrarysFunctionsVisible) {
  EXPECT_EQ(abs(-2.5) + sqrt(4.0) + pow(2, 3) + exp(0.0) + log(1.0) + tanh(0.0), 13.5);
}

TEST_F(Ops, Compare) {
  const Tensor x = floats({4}, {1, 2, 3, NAN});
  EXPECT_THAT(values(x < 2), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(values(x <= 2), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(values(x > 2), ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(values(x >= 2), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(values(equal(x, 2)), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(values(not_equal(x, 2)), ElementsAre(1, 0, 1, 1));
  EXPECT_THAT(values(where(x > 1, 5, -1)), ElementsAre(-1, 5, 5, -1));
}

TEST_F(Ops, SettleTies) {
  const Variable shared = Variable::leaf(floats({3}, {1, 2, 3}));
  sum(maximum(shared, 2)).backward();
  EXPECT_THAT(values(shared.grad()), ElementsAre(0, 0.5, 1));

  const Variable bounded = Variable::leaf(floats({4}, {0, 1, 2, 3}));
  sum(clamp(bounded, 1, 2)).backward();
  EXPECT_THAT(values(bounded.grad()), ElementsAre(0, 1, 1, 0));

  const Variable first = Variable::leaf(floats({3}, {1, 4, 4}));
  max(first).backward();
  EXPECT_THAT(values(first.grad()), ElementsAre(0, 1, 0));
}

// These are PyTorch's.
TEST_F(Ops, ChooseASlopeAtEachKink) {
  const auto slopes = [&](Variable (*op)(const Variable&)) {
    const Variable x = Variable::leaf(floats({4}, {-3, 0, 3, 6}));
    sum(op(x) * 6).backward();
    return values(x.grad());
  };
  EXPECT_THAT(slopes(relu6), ElementsAre(0, 0, 6, 0));
  EXPECT_THAT(slopes(hardswish), ElementsAre(0, 3, 6, 6));
  EXPECT_THAT(slopes(hardsigmoid), ElementsAre(0, 1, 0, 0));
}

TEST_F(Ops, SortKeepsEqualsInOrderAndTakesNanForTheLargest) {
  const Tensor x = floats({6}, {2, NAN, 1, 2, INFINITY, 1});
  EXPECT_THAT(values(sort(x).indices), ElementsAre(2, 5, 0, 3, 4, 1));
  EXPECT_THAT(values(topk(x, 4).indices), ElementsAre(1, 4, 0, 3));
  EXPECT_EQ(topk(x, 0).values.shape(), Shape{0});
  constexpr int64_t kHuge = int64_t{1} << 60;
  EXPECT_THAT(sort(integers({2}, {kHuge + 1, kHuge})).values.value().to_vector<int64_t>(),
              ElementsAre(kHuge, kHuge + 1));
}

TEST_F(Ops, ScatterLetsTheLastOfEqualIndicesWin) {
  const Variable source = Variable::leaf(floats({3}, {5, 6, 7}));
  const Tensor x = ones({3});
  const Variable result = scatter(x, 0, integers({3}, {2, 0, 2}), source);
  sum(result).backward();
  EXPECT_THAT(values(result), ElementsAre(6, 1, 7));
  EXPECT_THAT(values(source.grad()), ElementsAre(0, 1, 1));
  EXPECT_THAT(values(x), Each(1));
}

TEST_F(Ops, CountInTheDtypeOfTheirArguments) {
  EXPECT_EQ(arange(runtime_, 3).dtype(), DType::kInt64);
  EXPECT_EQ(arange(runtime_, 3.0).dtype(), DType::kFloat32);
  EXPECT_EQ(arange(runtime_, 0, 1, 0.1).shape(), Shape{10});
  EXPECT_EQ(arange(runtime_, 0).shape(), Shape{0});
  EXPECT_THAT(values(cumsum(ones({3}, DType::kBool), 0)), ElementsAre(1, 2, 3));
  EXPECT_EQ(values(cumsum(ones({1024}, DType::kBFloat16), 0)).back(), 1024);
}

TEST_F(Ops, GroupNormIsAccurateFarFromZero) {
  const Variable normal = group_norm(floats({1, 2, 2}, {9999, 10001, 9999, 10001}), 1, ones({2}),
                                     floats({2}, {0, 0}), 0);
  EXPECT_THAT(values(normal), ElementsAre(-1, 1, -1, 1));
}

// Each sample's scores fill one turn.
TEST_F(Ops, AttentionGivesEachSampleItsOwnMask) {
  const Tensor keys = random_tensor(runtime_, {2, 1, 1500, 1}, 1);
  const Variable places = arange(runtime_, 1500);
  const Variable mask = equal(places, integers({2, 1, 1, 1}, {7, 1000}));
  const Variable result =
      attention(keys, keys, expand(unsqueeze(places * 1.0, 1), keys.shape()), {.mask = mask});
  EXPECT_THAT(values(select(result, 0, 0)), Each(7));
  EXPECT_THAT(values(select(result, 0, 1)), Each(1000));
}

TEST_F(Ops, FindPlacesInRowMajorOrderWhateverTheLayout) {
  const Tensor x = floats({1, 2, 1, 3}, {0, 5, 9, 9, -1, 2}).contiguous(Layout::kChannelsLast);
  EXPECT_EQ(argmax(x).item(), 2);
  EXPECT_EQ(argmin(x).item(), 4);
  EXPECT_THAT(values(argmax(x, 1)), ElementsAre(1, 0, 0));
  EXPECT_EQ(argmax(x, -1, true).shape(), (Shape{1, 2, 1, 1}));
  EXPECT_EQ(argmax(x).dtype(), DType::kInt64);
}

TEST_F(Ops, RankLabels) {
  const Tensor scores = floats({4, 3}, {1, 3, 2, 1, 3, 2, 5, 5, 5, NAN, 0, 0});
  const Variable ranks = label_rank(scores, integers({4}, {1, 0, 1, 0}));
  EXPECT_THAT(values(ranks), ElementsAre(0, 2, 1, 3));
  EXPECT_EQ(sum(ranks < 2).item(), 2);
  EXPECT_EQ(sum(label_rank(ones({0, 3}), integers({0}, {})) < 1).item(), 0);
}

TEST_F(Ops, StayFiniteForHugeLogits) {
  const Tensor logits = floats({2, 2}, {1000, 0, 1000, 0});
  EXPECT_THAT(values(cross_entropy(logits, integers({2}, {0, 1}), Reduction::kNone)),
              ElementsAre(0, 1000));
  EXPECT_THAT(values(binary_cross_entropy_with_logits(floats({3}, {1000, -1000, 1000}),
                                                      floats({3}, {0, 1, 1}), Reduction::kNone)),
              ElementsAre(1000, 1000, 0));
  const Variable certain = Variable::leaf(floats({2}, {0, 1}));
  const Variable losses = binary_cross_entropy(certain, ones({2}), Reduction::kNone);
  sum(losses).backward();
  EXPECT_THAT(values(losses), ElementsAre(100, 0));
  EXPECT_THAT(values(certain.grad()), ElementsAre(-1e12F, 0));
}

TEST_F(Ops, ReduceNothing) {
  EXPECT_THAT(values(sum(ones({0, 2}), 0)), ElementsAre(0, 0));
  EXPECT_TRUE(std::isnan(mean(ones({0, 2})).item()));
  EXPECT_EQ(cross_entropy(ones({0, 2}), integers({0}, {})).item(), 0);
  const Variable logits = Variable::leaf(ones({1, 2}));
  const Variable ignored = cross_entropy(logits, integers({1}, {-100}));
  ignored.backward();
  EXPECT_EQ(ignored.item(), 0);
  EXPECT_THAT(values(logits.grad()), Each(0));
  EXPECT_THAT(values(matmul(ones({1, 0}), ones({0, 2}))), ElementsAre(0, 0));
}

TEST_F(Ops, KeepImagesChannelsLast) {
  const Tensor x = ones({2, 3, 4, 4});
  const Tensor channels = ones({3});
  for (const Variable& result :
       {x + x, ones({3, 1, 1}) * x, relu(x), dropout(x, 0.5), cat({x, x}, 1), where(x > 0, 0, x),
        max_pool2d(x, 2), avg_pool2d(x, 2), conv2d(x.contiguous(), ones({5, 3, 1, 1})),
        batch_norm(x, channels, channels, {}, {}), group_norm(x, 1, channels, channels),
        pad(x, {1, 1}, PadMode::kReflect), interpolate(x, {.size = 5}),
        conv_transpose2d(x, ones({3, 2, 1, 1}))}) {
    EXPECT_TRUE(result.value().is_contiguous(Layout::kChannelsLast));
    EXPECT_FALSE(result.value().is_contiguous());
  }
}

TEST_F(Ops, KeepTwoActivationsForAFusedResidualUnit) {
  const Variable x = Variable::leaf(ones({8, 16, 16, 16}));
  const Variable weight = Variable::leaf(ones({16, 16, 3, 3}));
  const Variable channels = Variable::leaf(ones({16}));
  const int64_t before = activation_bytes();
  const Variable result = batch_norm(conv2d(x, weight, {}, {.padding = 1}), channels, channels, {},
                                     {}, {.fusion = {.residual = x, .relu = true}});
  EXPECT_EQ((activation_bytes() - before) / x.value().bytes(), 2);
}

TEST_F(Ops, UpdateRunningStatisticsFromTwoRowsOn) {
  const Tensor one = ones({1});
  const Tensor mean = floats({1}, {10});
  const Tensor variance = floats({1}, {4});
  batch_norm(ones({0, 1}), one, one, mean, variance);
  EXPECT_EQ(batch_norm(floats({1, 1}, {7}), one, one, mean, variance).item(), 1);
  batch_norm(floats({2, 1}, {0, 4}), one, one, mean, variance, {.training = false});
  EXPECT_EQ(mean.item(), 10);
  EXPECT_EQ(variance.item(), 4);
  // The batch's mean is 2, and its unbiased variance 8.
  batch_norm(floats({2, 1}, {0, 4}), one, one, mean, variance, {.momentum = 0.25});
  EXPECT_EQ(mean.item(), 8);
  EXPECT_EQ(variance.item(), 5);
}

TEST_F(Ops, DropoutKeepsTheMean) {
  const Variable dropped = dropout(ones({100, 100}), 0.75);
  EXPECT_THAT(values(dropped), Each(::testing::AnyOf(0, 4)));
  // Four standard errors.
  EXPECT_NEAR(mean(dropped).item(), 1, 4 * std::sqrt(3.0 / 10000));
  EXPECT_THAT(values(dropout(ones({8}), 0)), Each(1));
  EXPECT_THAT(values(dropout(ones({8}), 1)), Each(0));
}

TEST_F(Ops, RandnIsStandardNormalAndFollowsEachSamplesPlace) {
  seek(1, 0);
  const Variable x = randn(runtime_, {100, 20, 20});
  // Four standard errors each.
  EXPECT_NEAR(mean(x).item(), 0, 4 / 200.0);
  EXPECT_NEAR(mean(x * x).item(), 1, 4 * std::sqrt(2) / 200);
  EXPECT_NEAR(mean(x > 1.96).item(), 0.025, 4 * std::sqrt(0.025) / 200);
  EXPECT_NE(values(randn(runtime_, x.shape())), values(x));
  seek(1, 60);
  EXPECT_EQ(values(randn(runtime_, {40, 20, 20})), values(slice(x, 0, 60, 100)));
}

TEST_F(Ops, DropoutDependsOnSeedLayerAndUse) {
  const auto draw = [&](const char* layer) { return values(dropout(ones({4, 32}), 0.5, layer)); };
  seek(1, 0);
  const std::vector<double> first = draw("a");
  EXPECT_NE(draw("a"), first);
  seek(1, 0);
  EXPECT_EQ(draw("a"), first);
  seek(1, 0);
  EXPECT_NE(draw("b"), first);
  seek(2, 0);
  EXPECT_NE(draw("a"), first);
}

TEST_F(Ops, DropoutKeepsItsMaskAcrossASeek) {
  const Variable x = Variable::leaf(ones({4, 32}));
  seek(1, 0);
  const Variable dropped = dropout(x, 0.5);
  seek(2, 4);
  sum(dropped).backward();
  EXPECT_EQ(values(x.grad()), values(dropped));
}

TEST_F(Ops, NameThemselvesAndBothShapesInErrors) {
  const Tensor a = ones({2, 3});
  const Tensor b = ones({4, 5});
  const Tensor list = ones({4, 5}, DType::kInt64);
  const std::vector<std::pair<std::string, std::function<void()>>> misuses = {
      {"add", [&] { a + b; }},
      {"subtract", [&] { a - b; }},
      {"multiply", [&] { a* b; }},
      {"divide", [&] { a / b; }},
      {"maximum", [&] { maximum(a, b); }},
      {"minimum", [&] { minimum(a, b); }},
      {"equal", [&] { equal(a, b); }},
      {"greater", [&] { a > b; }},
      {"where", [&] { where(a > 0, b, 0); }},
      {"clamp", [&] { clamp(a, b, 1); }},
      {"matmul", [&] { matmul(a, b); }},
      {"linear", [&] { linear(a, b); }},
      {"conv2d", [&] { conv2d(a, b); }},
      {"batch_norm", [&] { batch_norm(a, b, b, {}, {}); }},
      {"cat", [&] { cat({a, b}); }},
      {"stack", [&] { stack({a, b}); }},
      {"reshape", [&] { reshape(a, b.shape()); }},
      {"expand", [&] { expand(a, b.shape()); }},
      {"gather", [&] { gather(a, 1, list); }},
      {"index_select", [&] { index_select(a, 1, list); }},
      {"cross_entropy", [&] { cross_entropy(a, list); }},
      {"label_rank", [&] { label_rank(a, list); }},
      {"mse_loss", [&] { mse_loss(a, b); }},
      {"l1_loss", [&] { l1_loss(a, b); }},
      {"binary_cross_entropy", [&] { binary_cross_entropy(a, b); }},
      {"binary_cross_entropy_with_logits", [&] { binary_cross_entropy_with_logits(a, b); }},
      {"conv_transpose2d", [&] { conv_transpose2d(a, b); }},
      {"group_norm", [&] { group_norm(a, 1, b, b); }},
      {"scatter", [&] { scatter(a, 1, list, 0); }},
  };
  for (const auto& [op, misuse] : misuses) {
    EXPECT_THAT(error_of(misuse),
                AllOf(StartsWith(op + ": "), HasSubstr("[2, 3]"), HasSubstr("[4, 5]")));
  }
}

TEST_F(Ops, ExplainOtherMisuse) {
  const Tensor x = ones({2, 4, 3, 3});
  const Tensor four = ones({4});
  const std::vector<std::pair<std::string, std::function<void()>>> misuses = {
      {"conv2d: input [2, 4, 3, 3] does not fit weight [8, 3, 1, 1]: it needs 3 channels",
       [&] { conv2d(x, ones({8, 3, 1, 1})); }},
      {"the image is smaller than the kernel", [&] { conv2d(x, ones({8, 4, 5, 5})); }},
      {"cut into 2 groups", [&] { conv2d(x, ones({3, 2, 1, 1}), {}, {.groups = 2}); }},
      {"conv2d: stride", [&] { conv2d(x, x, {}, {.stride = 0}); }},
      {"conv2d: bias [4] does not fit weight [2, 4, 3, 3]", [&] { conv2d(x, x, four); }},
      {"matmul: shapes [2, 4, 3, 3] and [5, 3, 3]", [&] { matmul(x, ones({5, 3, 3})); }},
      {"max_pool2d: input [2, 4, 3, 3] is smaller than window [4, 4]", [&] { max_pool2d(x, 4); }},
      {"more than 256 pixels", [&] { max_pool2d(ones({1, 1, 17, 17}), 17); }},
      {"avg_pool2d: window and stride", [&] { avg_pool2d(x, 2, {.padding = 2}); }},
      {"global_avg_pool2d: the input must be", [&] { global_avg_pool2d(four); }},
      {"batch_norm: the running mean is missing",
       [&] { batch_norm(x, four, four, {}, {}, {.training = false}); }},
      {"does not fit residual [4]", [&] { batch_norm(x, four, four, {}, {}, {.fusion = {four}}); }},
      {"sum: shape [4] has no axis 1", [&] { sum(four, 1); }},
      {"mean: [0, -1] names an axis of [4] twice", [&] { mean(four, {0, -1}); }},
      {"max: shape [0] has no elements", [&] { max(ones({0})); }},
      {"squeeze: axis 0 of shape [4] is not of size 1", [&] { squeeze(four, 0); }},
      {"where: the condition must be bool", [&] { where(four, 1, 2); }},
      {"dropout: the probability", [&] { dropout(four, 1.5); }},
      {"embedding: indices must be int64", [&] { embedding(four, ones({2, 2})); }},
      {"embedding: index -1 is outside an axis of size 2",
       [&] { values(embedding(integers({1}, {-1}), ones({2, 2}))); }},
      {"cross_entropy: index 3 is outside an axis of size 3",
       [&] { cross_entropy(ones({1, 3}), integers({1}, {3})).item(); }},
      {"need a weight for each class, not [2]",
       [&] { cross_entropy(x, ones({2, 3, 3}, DType::kInt64), {.weight = ones({2})}); }},
      {"With the classes on axis 1", [&] { cross_entropy(x, ones({2, 4, 3}, DType::kInt64)); }},
      {"pos_weight [2, 4] does not broadcast to [4]",
       [&] { binary_cross_entropy_with_logits(four, four, Reduction::kMean, ones({2, 4})); }},
      {"the output padding less than the stride",
       [&] { conv_transpose2d(x, ones({4, 1, 1, 1}), {}, {.output_padding = 1}); }},
      {"the padding leaves no pixels",
       [&] { conv_transpose2d(x, ones({4, 1, 1, 1}), {}, {.padding = 2}); }},
      {"group_norm: the channels of [2, 4, 3, 3] cannot be cut into 3",
       [&] { group_norm(x, 3, four, four); }},
      {"pad: [1] must be a pair", [&] { pad(x, {1}); }},
      {"crops more than there is", [&] { pad(x, {-2, -2}); }},
      {"a reflection must be shorter", [&] { pad(x, {3, 0}, PadMode::kReflect); }},
      {"wrap around more than once", [&] { pad(x, {0, 4}, PadMode::kCircular); }},
      {"only constant padding can crop", [&] { pad(x, {-1, 0}, PadMode::kReplicate); }},
      {"either a size or a scale factor", [&] { interpolate(x, {}); }},
      {"a side of 0.75 pixels", [&] { interpolate(x, {.scale_factor = 0.25}); }},
      {"only the bilinear mode", [&] { interpolate(x, {.size = 2, .align_corners = true}); }},
      {"the scores [2, 4, 3, 3]. It is fp32 [4]", [&] { attention(x, x, x, {.mask = four}); }},
      {"the mask must be bool or floating",
       [&] { attention(x, x, x, {.mask = ones({3}, DType::kInt64)}); }},
      {"topk: cannot take 5 along axis 0 of shape [4]", [&] { topk(four, 5); }},
      {"scatter: index 4 is outside", [&] { values(scatter(four, 0, integers({1}, {4}), 0)); }},
      {"do not fit source [1]", [&] { scatter(four, 0, integers({2}, {0, 1}), ones({1})); }},
      {"arange: steps of 0 do not lead", [&] { arange(runtime_, 0, 3, 0); }},
      {"arange: steps of 1 do not lead from 0 to -2", [&] { arange(runtime_, -2); }},
      {"randn: shape [-1] has a negative size", [&] { randn(runtime_, {-1}); }},
  };
  for (const auto& [message, misuse] : misuses) EXPECT_THAT(error_of(misuse), HasSubstr(message));
}

TEST_F(Ops, RefuseTensorsOfAnotherRuntime) {
  Runtime other(cpu_device());
  EXPECT_EQ(error_of([&] { ones({2}) + Tensor::zeros(other, {2}); }),
            "add: the tensors belong to different runtimes");
}

}  // namespace
}  // namespace coppice::test
