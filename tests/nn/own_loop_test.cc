// What a loop of one's own on one rank must get right or refuse: seeds, masks and captures.

#include <set>

#include "autograd/checkpoint.h"
#include "autograd/ops/ops.h"
#include "nn/layers.h"
#include "nn/optim/clip.h"
#include "nn/optim/moving_average.h"
#include "nn/optim/optimizer.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using ::testing::Each;
using Values = std::vector<double>;

Values values(const Variable& x) { return x.value().to_vector<double>(); }

class OwnLoop : public ::testing::Test {
 protected:
  Tensor ones(const Shape& shape = {4, 64}) { return Tensor::full(runtime_, shape, 1); }

  Runtime runtime_{cpu_device()};
};

struct CallsDropout : Module {
  Variable forward(const Variable& x) override { return dropout(x, 0.5); }
};

TEST_F(OwnLoop, DropoutFollowsItsOwnModelsSeed) {
  const auto check = [&](Module& model, Module& other) {
    other.initialize(runtime_, 2);
    model.initialize(runtime_, 1);
    const Values first = values(model(ones()));
    const Values second = values(model(ones()));
    EXPECT_NE(second, first);
    EXPECT_NE(values(other(ones())), first);

    model.initialize(runtime_, 1);
    EXPECT_EQ(values(model(ones())), first);
    other.initialize(runtime_, 1);
    EXPECT_EQ(values(other(ones())), first);
    EXPECT_EQ(values(model(ones())), second);
  };
  Dropout layers[2];
  check(layers[0], layers[1]);
  CallsDropout functions[2];
  check(functions[0], functions[1]);
}

TEST_F(OwnLoop, DropoutOutsideAModuleFollowsTheFirstModel) {
  const auto two_draws = [&](uint64_t seed) {
    Linear model(1, 1);
    model.initialize(runtime_, seed);
    std::vector<Values> draws;
    for (int epoch = 0; epoch < 2; ++epoch) {
      Linear(1, 1).initialize(runtime_, 0);
      draws.push_back(values(dropout(ones(), 0.5)));
    }
    EXPECT_NE(draws[0], draws[1]);
    return draws;
  };
  EXPECT_EQ(two_draws(1), two_draws(1));
  EXPECT_NE(two_draws(1), two_draws(2));
}

TEST_F(OwnLoop, EachReplayDropsWhatAnEagerStepWould) {
  const auto gradients = [&](bool captures, bool checkpoints) {
    Sequential model;
    model.append<Dropout>().checkpoint_activations(checkpoints);
    model.append<CallsDropout>();
    model.checkpoint_activations(checkpoints);
    model.initialize(runtime_, 1);
    const Variable x = Variable::leaf(ones());
    Variable output;
    const auto step = [&] {
      x.zero_grad();
      output = model(x);
      sum(output).backward();
    };
    step();
    std::optional<CapturedStep> captured;
    if (captures) captured.emplace(runtime_, step);
    std::vector<Values> all;
    for (int i = 0; i < 3; ++i) {
      captures ? captured->replay() : step();
      all.push_back(values(x.grad()));
      EXPECT_EQ(all.back(), values(output));
    }
    return all;
  };
  const std::vector<Values> eager = gradients(false, false);
  EXPECT_EQ(std::set(eager.begin(), eager.end()).size(), 3);
  EXPECT_EQ(gradients(true, false), eager);
  EXPECT_EQ(gradients(true, true), eager);
  EXPECT_EQ(gradients(false, true), eager);
}

TEST_F(OwnLoop, DropoutResumesFromItsRandomState) {
  Dropout model;
  model.initialize(runtime_, 1);
  model(ones());
  Dropout resumed;
  resumed.initialize(runtime_, 1);
  resumed.random_state().copy_from(model.random_state());
  EXPECT_EQ(values(resumed(ones())), values(model(ones())));
}

TEST_F(OwnLoop, BackwardNamesACheckpointedModuleThatIsGone) {
  auto model = std::make_unique<Linear>(64, 2);
  model->initialize(runtime_, 1);
  model->checkpoint_activations();
  const Variable loss = sum((*model)(ones()));
  model.reset();
  EXPECT_THAT(error_of([&] { loss.backward(); }), HasSubstr("has been destroyed"));
}

// With inputs of ones, the loss's true gradient is kRows for every weight.
class PrunedLoop : public OwnLoop {
 protected:
  static constexpr int64_t kRows = 64;
  static constexpr int64_t kWidth = 256;

  PrunedLoop() { model_.initialize(runtime_, 1); }

  // Of 20, 1 runs on the sparse kernels, and 18 on the dense ones.
  void keep(int of_twenty) {
    std::vector<float> keeps(kWidth * kWidth);
    for (size_t i = 0; i < keeps.size(); ++i) keeps[i] = static_cast<int>(i % 20) < of_twenty;
    weight_.set_mask(Tensor::from(runtime_, weight_.shape(), keeps).to(DType::kBool));
  }
  Variable loss() { return sum(model_(x_)); }
  void pass() {
    weight_.zero_grad();
    loss().backward();
  }
  void step() {
    pass();
    sgd_->step();
  }
  Values masked(double value) { return values(where(weight_.mask(), value, 0)); }
  double largest_pruned(const Tensor& tensor) {
    return max(where(weight_.mask(), 0, abs(tensor))).item();
  }
  void SetUp() override { sgd_.emplace(model_.parameters(), SgdOptions{.learning_rate = 0.01}); }

  Linear model_{kWidth, kWidth, {.bias = false}};
  Parameter weight_ = model_.weight();
  Tensor x_ = ones({kRows, kWidth});
  std::optional<Sgd> sgd_;
};

TEST_F(PrunedLoop, ACaptureFromBeforeTheFirstMaskIsRefusedAndALaterOneFollowsMasks) {
  step();
  CapturedStep early(runtime_, [&] { step(); });
  CapturedStep inference(runtime_, [&] { loss(); });
  prune_by_magnitude(model_, 0.5);
  const Values pruned = values(weight_.value());
  EXPECT_THAT(error_of([&] { early.replay(); }),
              AllOf(HasSubstr("weight had no mask"), HasSubstr("attach_masks()")));
  EXPECT_EQ(values(weight_.value()), pruned);
  inference.replay();

  CapturedStep late(runtime_, [&] { step(); });
  prune_by_magnitude(model_, 0.5);
  late.replay();
  EXPECT_EQ(sum(not_equal(weight_.value(), 0)).item(), kWidth * kWidth / 4);
}

TEST_F(PrunedLoop, ACaptureIsRefusedOnceItsOtherSettingsAreOutOfDate) {
  EXPECT_THAT(error_of([&] { CapturedStep(runtime_, [&] { attach_masks(model_); }); }),
              HasSubstr("its first mask"));
  EXPECT_THAT(error_of([&] { CapturedStep(runtime_, [&] { sgd_->set_learning_rate(1); }); }),
              HasSubstr("sets the learning rate"));
  keep(1);
  step();
  CapturedStep captured(runtime_, [&] { step(); });
  weight_.set_dense_grad(true);
  EXPECT_THAT(error_of([&] { captured.replay(); }), HasSubstr("before set_dense_grad(true)"));
  weight_.set_dense_grad(false);
  captured.replay();
  sgd_->set_weight_decay(weight_, 0.1);
  EXPECT_THAT(error_of([&] { captured.replay(); }), HasSubstr("the weight decay of weight"));
}

TEST_F(PrunedLoop, ClippingScalesDenseGradientsByTheNormOfTheLiveOnes) {
  keep(1);
  weight_.set_dense_grad(true);
  pass();
  clip_grad_norm({weight_}, 1e9);
  EXPECT_THAT(values(weight_.grad()), Each(kRows));
  const double norm = kRows * std::sqrt(3277.0);  // 65,536 / 20, rounded up.
  EXPECT_NEAR(clip_grad_norm({weight_}, norm / 2).item(), norm, 1e-9);
  EXPECT_THAT(values(weight_.grad()), Each(kRows / 2));
}

TEST_F(PrunedLoop, DenseGradientsMayBeAskedForUntilBackwardAndOutlastTheRequest) {
  keep(1);
  const Variable result = loss();
  weight_.set_dense_grad(true);
  result.backward();
  weight_.set_dense_grad(false);
  EXPECT_THAT(values(weight_.grad()), Each(kRows));

  pass();
  weight_.set_dense_grad(true);
  EXPECT_THAT(error_of([&] { loss().backward(); }), HasSubstr("Call zero_grad() first"));
}

TEST_F(PrunedLoop, AConvolutionAlsoHearsOfDenseGradientsAfterForward) {
  Conv2d conv(kWidth, kWidth, 1);
  conv.initialize(runtime_, 1);
  keep(1);
  const Parameter filter = conv.parameters().front();
  filter.set_mask(weight_.mask().reshape(filter.shape()));
  const Variable result = sum(conv(ones({1, kWidth, 8, 8})));
  filter.set_dense_grad(true);
  result.backward();
  EXPECT_THAT(values(filter.grad()), Each(64));
}

TEST_F(PrunedLoop, PrunedGradientsAreZeroWhateverOpsUseTheWeight) {
  const auto two_uses = [&] {
    weight_.zero_grad();
    (loss() + sum(matmul(x_, weight_))).backward();
  };
  for (const int kept : {1, 18}) {
    keep(kept);
    two_uses();
    EXPECT_EQ(values(weight_.grad()), masked(2 * kRows));
    CapturedStep sparse(runtime_, two_uses);
    weight_.set_dense_grad(true);
    CapturedStep dense(runtime_, two_uses);
    weight_.set_dense_grad(false);
    for (int i = 0; i < 2; ++i) {
      sparse.replay();
      EXPECT_EQ(values(weight_.grad()), masked(2 * kRows));
      dense.replay();
      EXPECT_THAT(values(weight_.grad()), Each(2 * kRows));
    }
  }
}

TEST_F(PrunedLoop, ValuesWrittenToPrunedPlacesTakeNoPartAtAnyDensity) {
  for (const int kept : {1, 18}) {
    keep(kept);
    const Values expected = values(expand(sum(weight_.mask(), 1), {kRows, kWidth}));
    Variable replayed;
    CapturedStep captured(runtime_, [&] { replayed = model_(x_); });

    weight_.value().fill(1);
    EXPECT_EQ(values(model_(x_)), expected);
    EXPECT_EQ(values(matmul(x_, transpose(weight_, 0, 1))), expected);
    captured.replay();
    EXPECT_EQ(values(replayed), expected);
    weight_.value().fill(1);
    EXPECT_EQ(values(model_.state_dict().at("weight")), masked(1));
  }
}

TEST_F(PrunedLoop, NoiseThatIsTakenOffAgainLeavesPrunedWeightsAtZero) {
  keep(18);
  const Tensor noise = random_tensor(runtime_, weight_.shape(), 1);
  weight_.value().add_in_place(noise);
  pass();
  weight_.value().add_in_place((-noise).value());
  EXPECT_EQ(largest_pruned(weight_.value()), 0);
}

TEST_F(PrunedLoop, AStepCopiesNoWeights) {
  keep(18);
  step();
  EXPECT_TRUE(Variable(weight_).value().shares_memory_with(weight_.value()));
  CapturedStep(runtime_, [&] { step(); }).replay();
  MovingAverage(model_).lend_to_model([] {});
  EXPECT_TRUE(Variable(weight_).value().shares_memory_with(weight_.value()));
}

TEST_F(PrunedLoop, TheAverageFollowsANewMaskAtOnce) {
  weight_.value().fill(3);
  const MovingAverage lent(model_);
  const MovingAverage saved(model_);
  weight_.value().fill(5);
  keep(18);
  lent.lend_to_model([&] { EXPECT_EQ(values(weight_.value()), masked(3)); });
  EXPECT_EQ(values(weight_.value()), masked(5));
  EXPECT_EQ(values(saved.state_dict().at("weight")), masked(3));
}

}  // namespace
}  // namespace coppice::nn
