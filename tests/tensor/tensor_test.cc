#include "tensor/tensor.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "tensor/reference/reference.h"
#include "tensor/types/random.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

TEST(Shape, CountsAndPrints) {
  EXPECT_EQ(Shape{}.count(), 1);
  EXPECT_EQ((Shape{2, 0, 3}).count(), 0);
  Shape shape = {2, 3, 4};
  shape.erase(1);
  shape.insert(0, 5);
  EXPECT_EQ(to_string(shape), "[5, 2, 4]");
  shape.erase(2);
  EXPECT_EQ(shape, (Shape{5, 2}));
}

TEST(Shape, CountsNegativeAxesFromTheEnd) {
  const Shape shape{2, 3};
  EXPECT_EQ(shape[-1], 3);
  EXPECT_EQ(error_of([&] { shape[2]; }), "Shape: shape [2, 3] has no axis 2");
}

TEST(Shape, RefusesTooManyAxesOrElements) {
  EXPECT_THAT(error_of([] { Shape({1, 1, 1, 1, 1, 1, 1}); }), HasSubstr("the limit is 6"));
  EXPECT_THAT(error_of([] { Shape({int64_t{1} << 32, int64_t{1} << 32}).count(); }),
              HasSubstr("more elements than 64 bits can count"));
}

TEST(Shape, StridesArePyTorchs) {
  EXPECT_EQ(strides_for({2, 3, 4, 5}, Layout::kRowMajor), (Strides{60, 20, 5, 1}));
  EXPECT_EQ(strides_for({2, 3, 4, 5}, Layout::kChannelsLast), (Strides{60, 1, 15, 3}));
  EXPECT_EQ(strides_for({2, 0, 4}, Layout::kChannelsLast), (Strides{4, 4, 1}));
}

TEST(Shape, BroadcastsByNumPysRules) {
  EXPECT_EQ(broadcast_shapes("add", {8, 1, 6, 1}, {7, 1, 5}), (Shape{8, 7, 6, 5}));
  EXPECT_EQ(broadcast_shapes("add", {}, {3}), Shape{3});
  EXPECT_EQ(broadcast_shapes("add", {1, 0}, {0, 1}), (Shape{0, 0}));
  EXPECT_EQ(error_of([] { broadcast_shapes("add", {2, 3}, {2}); }),
            "add: shapes [2, 3] and [2] do not broadcast");
}

TEST(Shape, FillsInOneFreeSize) {
  EXPECT_EQ(resolve_reshape("reshape", {2, 6}, {3, -1}), (Shape{3, 4}));
  EXPECT_EQ(resolve_reshape("reshape", {0, 6}, {-1, 2}), (Shape{0, 2}));
  for (const Shape& wanted :
       {Shape{5, -1}, Shape{-1, -1}, Shape{-3, -4}, Shape{0, -1}, Shape{13}}) {
    EXPECT_EQ(error_of([&] { resolve_reshape("reshape", {2, 6}, wanted); }),
              "reshape: shape [2, 6] cannot become " + to_string(wanted));
  }
}

TEST(BFloat16, RoundsToNearestAndTiesToEven) {
  const auto rounded = [](uint32_t bits) { return BFloat16(std::bit_cast<float>(bits)).bits; };
  EXPECT_EQ(rounded(0x3f807fff), 0x3f80);
  EXPECT_EQ(rounded(0x3f808000), 0x3f80);
  EXPECT_EQ(rounded(0x3f808001), 0x3f81);
  EXPECT_EQ(rounded(0xbf818000), 0xbf82);
  EXPECT_EQ(rounded(0x80000000), 0x8000);
  EXPECT_EQ(rounded(0x7f7fffff), 0x7f80);  // The largest float becomes infinity.
  for (const uint32_t nan : {0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(static_cast<float>(BFloat16(std::bit_cast<float>(nan)))));
  }
}

TEST(Philox, MatchesTheKnownAnswersOfRandom123) {
  constexpr uint64_t kOnes = ~uint64_t{0};
  EXPECT_THAT(philox(0, 0, 0).words, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox(kOnes, kOnes, kOnes).words,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88).words,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Random, EachKeyAndPositionHasItsOwnNumbers) {
  const RandomKey key(1);
  const std::set<uint32_t> firsts = {Random(key).bits(),
                                     Random(key, 1).bits(),
                                     Random(RandomKey(2)).bits(),
                                     Random(key.with(1).with(2)).bits(),
                                     Random(key.with(2).with(1)).bits(),
                                     Random(key.with("ab")).bits(),
                                     Random(key.with("a").with("b")).bits(),
                                     Random(key.with("")).bits()};
  EXPECT_EQ(firsts.size(), 8);
  EXPECT_EQ(Random(key.with("ab"), 3).bits(), Random(RandomKey(1).with("ab"), 3).bits());
}

// Each margin is four deviations of its estimate.
TEST(Random, DrawsFromTheStatedDistributions) {
  constexpr int kDraws = 30000;
  Random random{RandomKey(0)};
  std::vector<int> counts(3);
  double uniform_sum = 0;
  double normal_sum = 0;
  double normal_squares = 0;
  for (int i = 0; i < kDraws; ++i) {
    ++counts.at(random.below(3));
    uniform_sum += random.uniform();
    const double normal = random.normal();
    normal_sum += normal;
    normal_squares += normal * normal;
  }
  for (const int count : counts) EXPECT_NEAR(count, 10000, 330);
  EXPECT_NEAR(uniform_sum / kDraws, 0.5, 0.007);
  EXPECT_NEAR(normal_sum / kDraws, 0, 0.023);
  EXPECT_NEAR(normal_squares / kDraws, 1, 0.033);
  EXPECT_LT(unit_float(0xffffffff), 1);
  EXPECT_THAT(error_of([&] { random.below(0); }), HasSubstr("must be positive"));
}

class Tensors : public ::testing::Test {
 protected:
  // 0, 1, 2, ...
  Tensor counting(const Shape& shape) {
    std::vector<float> values(shape.count());
    std::iota(values.begin(), values.end(), 0.0F);
    return Tensor::from(runtime, shape, values);
  }
  static std::vector<float> values_of(const Tensor& tensor) { return tensor.to_vector<float>(); }

  Runtime runtime{reference_device()};
};

TEST_F(Tensors, ViewsRearrangeTheSameElements) {
  const Tensor x = counting({2, 3});
  EXPECT_THAT(values_of(x.slice(-1, 0, 3, 2)), ElementsAre(0, 2, 3, 5));
  EXPECT_THAT(values_of(x.select(0, -1)), ElementsAre(3, 4, 5));
  EXPECT_THAT(values_of(x.transpose(0, 1)), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(values_of(x.select(1, 1).unsqueeze(-1).expand({2, 2})), ElementsAre(1, 1, 4, 4));
  EXPECT_THAT(values_of(counting({2, 2, 2}).permute({2, 0, 1})),
              ElementsAre(0, 2, 4, 6, 1, 3, 5, 7));
  EXPECT_EQ(x.slice(0, 2, 2).shape(), (Shape{0, 3}));
}

TEST_F(Tensors, AChangeThroughAViewIsSeenAndCounted) {
  const Tensor x = counting({2, 3});
  const Tensor copy = x.clone();
  const int64_t version = x.version();
  x.select(1, 1).fill(9);
  x.select(0, 0).add_in_place(Tensor::full(runtime, {}, 10, {.dtype = DType::kInt64}));
  EXPECT_THAT(values_of(x), ElementsAre(10, 19, 12, 3, 9, 5));
  EXPECT_EQ(x.version(), version + 2);
  EXPECT_THAT(values_of(copy), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(Tensors, ReshapeCopiesOnlyIfItMust) {
  const Tensor x = counting({2, 3});
  EXPECT_FALSE(x.reshape({3, -1}).is_sole_owner());
  const Tensor copied = x.transpose(0, 1).reshape({6});
  EXPECT_TRUE(copied.is_sole_owner());
  EXPECT_THAT(values_of(copied), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST_F(Tensors, ChannelsLastChangesMemoryOrderAndNotValues) {
  const Tensor x = counting({1, 2, 1, 3}).contiguous(Layout::kChannelsLast);
  EXPECT_FALSE(x.is_contiguous());
  EXPECT_THAT(values_of(x), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(values_of(x.flat()), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_TRUE(is_close(x.flat().unflatten(x.shape(), Layout::kChannelsLast), x, 0));
  EXPECT_TRUE(x.to(DType::kBFloat16).is_contiguous(Layout::kChannelsLast));
  const std::vector<float> written = {5, 4, 3, 2, 1, 0};
  x.write_bytes(written.data(), x.bytes());
  EXPECT_EQ(values_of(x), written);
}

TEST_F(Tensors, ConvertsAsStaticCastDoes) {
  const Tensor x = Tensor::from<double>(runtime, {4}, {0, 0.5, 2.9, 257});
  EXPECT_THAT(x.to_vector<int64_t>(), ElementsAre(0, 0, 2, 257));
  EXPECT_THAT(x.to(DType::kBool).to_vector<uint8_t>(), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(values_of(x.to(DType::kBFloat16)), ElementsAre(0, 0.5, 2.90625, 256));
  EXPECT_EQ(Tensor::full(runtime, {1, 1}, 200, {.dtype = DType::kUInt8}).item(), 200);
}

TEST_F(Tensors, AnEmptyTensorHoldsNoMemoryAndWorksLikeAnyOther) {
  const Tensor none = Tensor::zeros(runtime, {0, 3});
  none.add_in_place(none);
  EXPECT_TRUE(values_of(none.slice(1, 1, 3).transpose(0, 1).to(DType::kInt64).clone()).empty());
  EXPECT_TRUE(runtime.ledger().balance().is_zero());
}

TEST_F(Tensors, ErrorsNameTheOpAndTheShapes) {
  const Tensor x = counting({2, 3});
  EXPECT_EQ(error_of([&] { x.slice(2, 0, 1); }), "slice: shape [2, 3] has no axis 2");
  EXPECT_EQ(error_of([&] { x.slice(1, 1, 4); }),
            "slice: axis 1 of shape [2, 3] has no range from 1 to 4 in steps of 1");
  EXPECT_EQ(error_of([&] { x.select(0, -3); }), "select: axis 0 of shape [2, 3] has no index -3");
  EXPECT_EQ(error_of([&] { x.unsqueeze(3); }),
            "unsqueeze: shape [2, 3] cannot take a new axis at 3");
  EXPECT_EQ(error_of([&] { x.permute({0, 0}); }),
            "permute: [0, 0] does not name each axis of shape [2, 3] once");
  EXPECT_EQ(error_of([&] { x.expand({3}); }), "expand: shape [2, 3] does not broadcast to [3]");
  EXPECT_EQ(error_of([&] { x.select(0, 0).copy_from(x); }),
            "copy_from: shape [2, 3] does not broadcast to [3]");
  EXPECT_EQ(error_of([&] { x.item(); }), "item: shape [2, 3] does not hold exactly one element");
  EXPECT_THAT(error_of([&] { x.transpose(0, 1).flat(); }), HasSubstr("is not contiguous"));
}

TEST_F(Tensors, AnOverlappingSourceIsReadBeforeItIsOverwritten) {
  const Tensor x = Tensor::from<float>(runtime, {2, 2}, {1, 2, 3, 4});
  x.copy_from(x.transpose(0, 1));
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(1, 3, 2, 4));
  x.add_in_place(x.select(0, 0));
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(2, 6, 3, 7));
}

TEST_F(Tensors, MisuseIsAnError) {
  EXPECT_EQ(error_of([] { Tensor().fill(0); }), "an undefined tensor was used");
  EXPECT_THAT(error_of([&] { counting({1}).expand({4}).fill(0); }), HasSubstr("a broadcast view"));
  EXPECT_THAT(error_of([&] { Tensor::empty(runtime, {2, -1}); }), HasSubstr("a negative size"));
  EXPECT_THAT(error_of([&] { Tensor::empty(runtime, {std::numeric_limits<int64_t>::max()}); }),
              HasSubstr("larger than any memory"));
  EXPECT_THAT(error_of([&] { Tensor::from<float>(runtime, {3}, {1, 2}); }),
              HasSubstr("fp32 [3] holds 12 bytes, not 8"));
  Runtime other(reference_device());
  EXPECT_THAT(error_of([&] { counting({1}).copy_from(Tensor::zeros(other, {1})); }),
              HasSubstr("different runtimes"));
}

// The answers are torch.allclose's.
TEST(Allclose, HasPyTorchsMeaningAndDefaults) {
  struct Case {
    double a;
    double b;
    AllcloseOptions options;
    bool is_close;
  };
  const std::vector<Case> cases = {{1 + 1e-5, 1, {}, true},
                                   {1 + 1.01e-5, 1, {}, false},
                                   {1e-8, 0, {}, true},
                                   {2e-8, 0, {}, false},
                                   {1, 2, {.rtol = 0.5, .atol = 0}, true},
                                   {2, 1, {.rtol = 0.5, .atol = 0}, false},
                                   {1, 1.5, {.rtol = 0, .atol = 0.5}, true},
                                   {0.0, -0.0, {.rtol = 0, .atol = 0}, true},
                                   {NAN, NAN, {}, false},
                                   {NAN, NAN, {.equal_nan = true}, true},
                                   {NAN, 1, {.equal_nan = true}, false},
                                   {INFINITY, INFINITY, {}, true},
                                   {INFINITY, -INFINITY, {}, false},
                                   {1, INFINITY, {}, false},
                                   {INFINITY, 1, {.atol = INFINITY}, false}};
  Runtime runtime(reference_device());
  for (const auto& [a, b, options, is_close] : cases) {
    EXPECT_EQ(allclose(Tensor::from<double>(runtime, {2}, {3, a}),
                       Tensor::from<double>(runtime, {2}, {3, b}), options),
              is_close)
        << a << " and " << b;
  }
}

TEST(Allclose, BroadcastsAcrossStridesDtypesAndRuntimes) {
  Runtime runtime(reference_device());
  Runtime other(reference_device());
  const Tensor rows = Tensor::from<float>(runtime, {2, 2}, {1, 2, 1, 2});
  const Tensor row = Tensor::from<int64_t>(other, {2}, {1, 2});
  EXPECT_TRUE(allclose(rows, row));
  EXPECT_TRUE(allclose(row.unsqueeze(1), rows.to(DType::kBFloat16).transpose(0, 1)));
  EXPECT_FALSE(allclose(rows.transpose(0, 1), row));
  EXPECT_TRUE(allclose(rows.slice(0, 0, 0), row));

  const auto large = [&](int64_t more) {
    return Tensor::from<int64_t>(runtime, {}, {(int64_t{1} << 60) + more});
  };
  EXPECT_FALSE(allclose(large(0), large(1), {.rtol = 0, .atol = 0}));
}

TEST(Allclose, NamesWhatItCannotCompare) {
  Runtime runtime(reference_device());
  const Tensor three = Tensor::zeros(runtime, {3});
  EXPECT_EQ(error_of([&] { allclose(three, three.slice(0, 0, 2)); }),
            "allclose: shapes [3] and [2] do not broadcast");
  EXPECT_EQ(error_of([&] { allclose(three, Tensor()); }), "allclose: a tensor is undefined");
  EXPECT_THAT(error_of([&] { allclose(three, three, {.rtol = -1}); }), HasSubstr("0 or more"));
}

}  // namespace
}  // namespace coppice::test
