#include <algorithm>
#include <cmath>
#include <numeric>

#include "dist/parallelism/group_sum.h"
#include "nn/layers.h"
#include "nn/models/models.h"
#include "nn/prune/connection.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "nn/prune/selection.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using test::ElementsAre;
using test::HasSubstr;

// Two layers of 500 weights each, with biases and a norm that must be left alone.
class Pruning : public ::testing::Test {
 protected:
  Pruning() { model_.initialize(runtime_, 1); }

  std::vector<uint8_t> masks() const {
    std::vector<uint8_t> all;
    for (const auto& [name, mask] : masks_of(model_)) {
      for (const uint8_t live : mask.to_vector<uint8_t>()) all.push_back(live);
    }
    return all;
  }

  Runtime runtime_{cpu_device()};
  Sequential model_;
  const Tensor& first() const { return first_.weight().value(); }
  const Tensor& second() const { return second_.weight().value(); }

 private:
  Linear& first_ = model_.append<Linear>(20, 25);
  BatchNorm1d& norm_ = model_.append<BatchNorm1d>(25);
  Linear& second_ = model_.append<Linear>(25, 20);
};

TEST_F(Pruning, EachRoundTakesItsShareOfTheSurvivors) {
  std::vector<uint8_t> previous(1000, 1);
  for (const int64_t live : {800, 640, 512}) {
    prune_by_magnitude(model_, 0.2);
    EXPECT_EQ(density_of(model_).live, live);
    const std::vector<uint8_t> now = masks();
    ASSERT_EQ(now.size(), 1000);
    for (size_t i = 0; i < now.size(); ++i) ASSERT_LE(now[i], previous[i]);
    EXPECT_EQ(sum(not_equal(first(), 0)).item() + sum(not_equal(second(), 0)).item(), live);
    previous = now;
  }
}

TEST_F(Pruning, TiesLoseTheExactCountFromTheFront) {
  first().fill(-0.5);
  second().fill(0.5);
  prune_by_magnitude(model_, 0.3);
  std::vector<uint8_t> expected(1000, 1);
  std::fill_n(expected.begin(), 300, 0);
  EXPECT_EQ(masks(), expected);
}

TEST_F(Pruning, TakesNoneOrAll) {
  prune_by_magnitude(model_, 0);
  EXPECT_EQ(density_of(model_).live, 1000);
  prune_by_magnitude(model_, 1);
  EXPECT_EQ(density_of(model_).live, 0);
  prune_by_magnitude(model_, 0.5);
  EXPECT_EQ(density_of(model_).sparsity(), 1);
  EXPECT_THAT(test::error_of([&] { prune_by_magnitude(model_, 1.5); }), HasSubstr("1.5"));
}

TEST_F(Pruning, ANanGoesLast) {
  first().flat().select(0, 3).fill(NAN);
  prune_by_magnitude(model_, 0.999);
  EXPECT_EQ(density_of(model_).live, 1);
  EXPECT_EQ(masks()[3], 1);
}

TEST_F(Pruning, NamesALayerThatLosesEveryWeight) {
  second().copy_from((second() * 1e-6).value());
  prune_by_magnitude(model_, 0.9);
  EXPECT_THAT(density_of(model_).emptied, ElementsAre("2.weight"));
}

TEST(MaskSmallest, MatchesAStableSortHoweverTheLayersAreSliced) {
  constexpr int64_t kLayer = 301;
  constexpr int64_t kRemoved = 257;
  Random random{RandomKey(5)};
  std::vector<float> scores(2 * kLayer);
  std::vector<uint8_t> live(scores.size());
  for (size_t i = 0; i < scores.size(); ++i) {
    // Many ties, and neighbours that differ only in their last bits.
    scores[i] = static_cast<float>(random.below(5) - 2) * (1 + random.below(3) * 0x1p-22F);
    live[i] = random.below(10) > 0;
  }
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return live[i] == 0; });
  std::ranges::stable_sort(order, {}, [&](size_t i) { return std::abs(scores[i]); });
  std::vector<uint8_t> expected = live;
  for (int64_t i = 0; i < kRemoved; ++i) expected[order[i]] = 0;

  for (const int ranks : {1, 3}) {
    test::run_ranks(ranks, [&](dist::ProcessGroup& group) {
      const auto own_part = [&](const auto& values, int layer) {
        return Tensor::from(group.runtime(), {2, kLayer}, values)
            .select(0, layer)
            .slice(0, kLayer * group.rank() / ranks, kLayer * (group.rank() + 1) / ranks);
      };
      const std::vector<ScoredSlice> slices = {
          {own_part(scores, 0), own_part(live, 0).to(DType::kBool)},
          {own_part(scores, 1), own_part(live, 1).to(DType::kBool)}};
      dist::GroupSum sum(group);
      EXPECT_THAT(test::error_of([&] { mask_smallest(slices, std::ssize(order) + 1, sum); }),
                  HasSubstr("fewer than that are live"));
      mask_smallest(slices, kRemoved, sum);
      for (const int layer : {0, 1}) {
        EXPECT_TRUE(test::is_close(slices[layer].mask, own_part(expected, layer), 0));
      }
    });
  }
}

// Positive weights drive its ReLU6 to 6 for any input of ordinary size.
TEST(Connection, IsFoundThroughActivationsThatSaturate) {
  Runtime runtime(cpu_device());
  const auto declare = [] { return mobilenet_v2({3, 32, 32, 10}); };
  const auto model = declare();
  model->initialize(runtime, 1);
  prune_by_magnitude(*model, 0.2);
  EXPECT_TRUE(is_connected(*model, declare, {1, 3, 32, 32}));
  prunable_parameters(*model).front().mask().fill(0);
  EXPECT_FALSE(is_connected(*model, declare, {1, 3, 32, 32}));
}

}  // namespace
}  // namespace coppice::nn
