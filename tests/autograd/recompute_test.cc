#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/support/support.h"

namespace coppice {
namespace {

// Wide and large enough for batch norm to recompute its results.
class RecomputeTest : public ::testing::Test {
 protected:
  Variable leaf(const Shape& shape, uint64_t seed) {
    return Variable::leaf(
        test::random_tensor(runtime_, shape, seed, {.layout = Layout::kChannelsLast}));
  }
  Variable block(const Variable& x) {
    return batch_norm(conv2d(x, weight_), scale_, shift_, {}, {}, {.fusion = {x, true}});
  }
  int64_t activations() {
    return runtime_.ledger().balance()[Purpose::kActivations] / x_.value().bytes();
  }
  std::vector<std::vector<float>> take_gradients() {
    std::vector<std::vector<float>> gradients;
    for (const Variable* variable : {&x_, &weight_, &scale_, &shift_}) {
      gradients.push_back(variable->grad().to_vector<float>());
      variable->zero_grad();
    }
    return gradients;
  }

  Runtime runtime_{cpu_device()};
  Variable x_ = leaf({3, 64, 64, 64}, 1);
  Variable weight_ = leaf({64, 64, 1, 1}, 2);
  Variable scale_ = leaf({64}, 3);
  Variable shift_ = leaf({64}, 4);
};

TEST_F(RecomputeTest, AChainKeepsHalfAsMuchAndGivesTheSameBits) {
  const auto kept_by_ten_blocks = [&] {
    Variable x = x_;
    for (int i = 0; i < 10; ++i) x = block(x);
    const Variable loss = mean(std::exchange(x, {}));
    const int64_t kept = activations();
    loss.backward();
    EXPECT_EQ(activations(), 1);
    return kept;
  };
  // The input, each convolution's result, and the one norm's at which the chain is cut.
  EXPECT_EQ(kept_by_ten_blocks(), 12);
  const auto recomputed = take_gradients();

  const SavedTensorHook keep_all(runtime_,
                                 [](const Tensor& tensor) { return [tensor] { return tensor; }; });
  EXPECT_EQ(kept_by_ten_blocks(), 21);
  EXPECT_TRUE(recomputed == take_gradients());
}

TEST_F(RecomputeTest, AResultThatWasChangedIsSavedAsItIs) {
  const Variable y = block(x_);
  y.value().fill(1);
  const Variable other = leaf({1, 64, 1, 1}, 5);
  sum(conv2d(y, other)).backward();
  EXPECT_THAT(other.grad().to_vector<float>(), ::testing::Each(3 * 64 * 64));
}

TEST_F(RecomputeTest, RefusesAnOperandThatWasChanged) {
  const Variable loss = mean(block(x_));
  shift_.value().fill(0);
  EXPECT_THAT(test::error_of([&] { loss.backward(); }), test::HasSubstr("changed in place"));
}

TEST_F(RecomputeTest, BackwardLeavesAGradientThatOthersHold) {
  const Tensor seed = leaf(x_.shape(), 6).value();
  const std::vector<float> before = seed.to_vector<float>();
  block(x_).backward(seed);
  EXPECT_TRUE(seed.to_vector<float>() == before);
}

}  // namespace
}  // namespace coppice
