#include "nn/optim/clip.h"

#include "dist/parallelism/group_sum.h"
#include "nn/layers.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;

Tensor floats(Runtime& runtime, const Shape& shape, const std::vector<float>& values) {
  return Tensor::from(runtime, shape, values);
}

class Clipping : public ::testing::Test {
 protected:
  Clipping() { model_.initialize(runtime_, 0); }

  // The bias gets none.
  void set_gradient(const std::vector<float>& values) {
    model_.weight().zero_grad();
    Variable(model_.weight()).backward(floats(runtime_, {1, 3}, values));
  }
  bool has_gradient(const std::vector<float>& values) {
    return is_close(model_.weight().grad(), floats(runtime_, {1, 3}, values), 1e-6);
  }

  Runtime runtime_{cpu_device()};
  Linear model_{3, 1};
};

TEST_F(Clipping, ShrinksALongGradientAndLeavesAShortOne) {
  set_gradient({3, 0, 4});
  EXPECT_EQ(clip_grad_norm(model_.parameters(), 6).item(), 5);
  EXPECT_THAT(model_.weight().grad().to_vector<float>(), ElementsAre(3, 0, 4));
  EXPECT_EQ(clip_grad_norm(model_.parameters(), 1).item(), 5);
  EXPECT_TRUE(has_gradient({0.6, 0, 0.8}));
}

TEST_F(Clipping, DoesNotCountPrunedPlaces) {
  model_.weight().set_mask(floats(runtime_, {1, 3}, {1, 0, 1}).to(DType::kBool));
  set_gradient({3, 100, 4});
  EXPECT_EQ(clip_grad_norm(model_.parameters(), 1).item(), 5);
  EXPECT_TRUE(has_gradient({0.6, 0, 0.8}));
}

TEST_F(Clipping, MeasuresAfreshAtEachReplay) {
  set_gradient({3, 0, 4});
  CapturedStep clip(runtime_, [&] { clip_grad_norm(model_.parameters(), 1); });
  set_gradient({0, -80, 60});
  clip.replay();
  EXPECT_TRUE(has_gradient({0, -0.8, 0.6}));
}

TEST_F(Clipping, SurvivesAGradientWhoseSquareOverflowsFp32) {
  set_gradient({3e25, 0, 4e25});
  clip_grad_norm(model_.parameters(), 1);
  EXPECT_TRUE(has_gradient({0.6, 0, 0.8}));
}

TEST(ClippingSlices, UsesTheNormOverAllRanks) {
  const std::vector<std::vector<float>> parts = {{3}, {}, {4}};
  const std::vector<Range> held = {{0, 1}, {1, 1}, {1, 2}};
  run_ranks(3, [&](dist::ProcessGroup& group) {
    const std::vector<float>& part = parts[group.rank()];
    const Tensor slice = floats(group.runtime(), {std::ssize(part)}, part);
    Linear model(2, 1, {.bias = false});
    const Parameter& weight = model.weight();
    weight.shard(
        held[group.rank()], [] { return Variable(); }, std::make_shared<dist::GroupSum>(group));
    model.initialize(group.runtime(), 0);
    weight.bind_grad(slice);
    weight.mark_grad_present();
    EXPECT_EQ(clip_grad_norm({weight}, 1).item(), 5);
    if (!part.empty()) {
      EXPECT_NEAR(slice.item(), part[0] / 5, 1e-6);
    }
  });
}

}  // namespace
}  // namespace coppice::nn
