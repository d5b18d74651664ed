#include <algorithm>

#include "dist/ddp/data_parallel.h"
#include "dist/fsdp/fsdp.h"
#include "nn/blocks.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "nn/prune/prune.h"
#include "nn/slices.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/trace.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;

std::vector<float> values(const Variable& x) { return x.value().to_vector<float>(); }

struct Net : Sequential {
  Linear& first = append<Linear>(4, 6);
  Linear& middle = append<Linear>(6, 6);
  Linear& last = append<Linear>(6, 2);
};

constexpr SgdOptions kSgd{.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.1};

class Freezing : public ::testing::Test {
 protected:
  Freezing() { model_.initialize(runtime_, 1); }
  void backward() { sum(pow(model_(x_), 2)).backward(); }

  Runtime runtime_{cpu_device()};
  Tensor x_ = random_tensor(runtime_, {4, 4}, 1);
  Net model_;
};

TEST_F(Freezing, StopsALayerAndPassesGradientsThroughIt) {
  Sgd sgd(model_.parameters(), kSgd);
  backward();
  sgd.step();  // So that there is momentum.
  sgd.zero_grad();
  backward();
  const std::vector<float> gradient = values(model_.first.weight().grad());
  const std::vector<float> weights = values(model_.middle.weight());

  sgd.zero_grad();
  model_.middle.set_requires_grad(false);
  backward();
  EXPECT_EQ(values(model_.first.weight().grad()), gradient);
  for (const Parameter& parameter : model_.middle.parameters()) EXPECT_FALSE(parameter.has_grad());
  sgd.step();
  EXPECT_EQ(values(model_.middle.weight()), weights);

  model_.middle.set_requires_grad(true);
  backward();
  sgd.step();
  EXPECT_NE(values(model_.middle.weight()), weights);
}

TEST_F(Freezing, SavesTheWorkOfTheGradients) {
  const auto products = [&] {
    Trace::of(runtime_).start(runtime_);
    backward();
    return std::ranges::count_if(Trace::of(runtime_).stop(runtime_),
                                 [](const Span& span) { return span.label.name == "Matmul"; });
  };
  // Forward, the weights' gradients, and the inputs' gradients.
  EXPECT_EQ(products(), 3 + 3 + 2);
  model_.middle.set_requires_grad(false);
  EXPECT_EQ(products(), 3 + 2 + 2);
  model_.first.set_requires_grad(false);
  EXPECT_EQ(products(), 3 + 1 + 0);
  model_.set_requires_grad(false);
  EXPECT_THAT(error_of([&] { backward(); }), HasSubstr("frozen"));
}

TEST_F(Freezing, HoldsBeforeInitializeAndAfterForward) {
  Net early;
  early.first.set_requires_grad(false);
  early.initialize(runtime_, 1);
  const Variable loss = sum(early(x_));
  early.last.weight().set_requires_grad(false);
  loss.backward();
  EXPECT_FALSE(early.first.weight().has_grad());
  EXPECT_TRUE(early.middle.weight().has_grad());
  EXPECT_FALSE(early.last.weight().has_grad());
}

TEST_F(Freezing, OutdatesACapturedStep) {
  Sgd sgd(model_.parameters(), kSgd);
  model_.first.set_requires_grad(false);
  const std::vector<float> weights = values(model_.first.weight());
  backward();
  CapturedStep gradients(runtime_, [&] { backward(); });
  CapturedStep update(runtime_, [&] { sgd.step(); });
  CapturedStep inference(runtime_, [&] {
    const NoGrad no_grad(runtime_);
    model_(x_);
  });
  gradients.replay();
  update.replay();
  EXPECT_EQ(values(model_.first.weight()), weights);

  model_.last.set_requires_grad(false);
  for (CapturedStep* step : {&gradients, &update}) {
    EXPECT_THAT(error_of([&] { step->replay(); }), HasSubstr("has been frozen since"));
  }
  model_.set_requires_grad(true);
  for (CapturedStep* step : {&gradients, &update}) {
    EXPECT_THAT(error_of([&] { step->replay(); }), HasSubstr("has been unfrozen since"));
  }
  inference.replay();
  EXPECT_THAT(error_of([&] { CapturedStep(runtime_, [&] { model_.set_requires_grad(false); }); }),
              HasSubstr("freezes or unfreezes"));
}

TEST_F(Freezing, NeverMakesACriterionScoreZeros) {
  const auto kept = [&](bool is_required) {
    const auto declare = [&] {
      auto model = std::make_unique<Net>();
      model->middle.set_requires_grad(is_required);
      return model;
    };
    const auto model = declare();
    model->initialize(runtime_, 1);
    prune(*synflow_criterion(), {.model = *model, .declare_twin = declare, .sample_shape = {1, 4}},
          Rate{0.5}, {.rounds = 1});
    return values(model->middle.weight().mask());
  };
  EXPECT_EQ(kept(false), kept(true));
  model_.middle.set_requires_grad(false);
  const Scoring scoring{.model = model_, .compute_gradients = [&] { backward(); }};
  EXPECT_THAT(error_of([&] { prune(*snip_criterion(), scoring, Rate{0.5}); }),
              HasSubstr("SNIP: 1.weight is frozen"));
}

// Three steps with the middle layer frozen. Returns the whole weights.
std::vector<Tensor> train(Net& model, const Tensor& x,
                          const std::function<void(const Variable&)>& backward) {
  Sgd sgd(model.parameters(), kSgd);
  for (int step = 0; step < 3; ++step) {
    sgd.zero_grad();
    backward(mean(pow(model(x), 2)));
    EXPECT_FALSE(model.middle.weight().has_grad());
    sgd.step();
  }
  std::vector<Tensor> weights;
  for (const Parameter& parameter : model.parameters()) {
    weights.push_back(whole_of(parameter, parameter.value()));
  }
  return weights;
}

template <class Parallelism>
void expect_as_on_one_rank(const typename Parallelism::Options& options) {
  run_ranks(2, [&](dist::ProcessGroup& group) {
    const Tensor x = random_tensor(group.runtime(), {4, 4}, 1);
    Net alone;
    Net model;
    for (Net* net : {&alone, &model}) {
      net->initialize(group.runtime(), 1);
      net->middle.set_requires_grad(false);
    }
    const auto expected = train(alone, x, [](const Variable& loss) { loss.backward(); });
    Parallelism parallel(model, group, options);
    const auto actual = train(model, x.slice(0, 2 * group.rank(), 2 * group.rank() + 2),
                              [&](const Variable& loss) { parallel.backward(loss, 0.5); });
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(is_close(actual[i], expected[i], 1e-6));
  });
}

TEST(FreezingOnRanks, HoldsUnderDdp) { expect_as_on_one_rank<dist::DataParallel>({}); }

TEST(FreezingOnRanks, HoldsUnderFsdp) {
  expect_as_on_one_rank<dist::Fsdp>({.units = modules_of_type<Linear>});
}

TEST(FreezingOnRanks, SavesTheWorkOfAPrefixUnderFsdp) {
  run_ranks(2, [&](dist::ProcessGroup& group) {
    Runtime& runtime = group.runtime();
    Net model;
    model.first.set_requires_grad(false);
    model.middle.set_requires_grad(false);
    dist::Fsdp fsdp(model, group, {.units = modules_of_type<Linear>});
    const Variable loss = mean(model(random_tensor(runtime, {2, 4}, 1)));
    Trace::of(runtime).start(runtime);
    fsdp.backward(loss);
    EXPECT_EQ(std::ranges::count_if(Trace::of(runtime).stop(runtime),
                                    [](const Span& span) { return span.label.name == "Matmul"; }),
              1);
  });
}

template <class Parallelism>
void expect_a_capture_to_work() {
  run_ranks(2, [&](dist::ProcessGroup& group) {
    const Tensor x = random_tensor(group.runtime(), {2, 4}, group.rank());
    Net model;
    model.initialize(group.runtime(), 1);
    model.middle.set_requires_grad(false);
    Parallelism parallel(model, group);
    const auto step = [&] {
      for (const Parameter& parameter : model.parameters()) parameter.zero_grad();
      parallel.backward(mean(pow(model(x), 2)), 0.5);
    };
    step();
    const std::vector<float> eager = values(model.last.weight().grad());
    model.last.weight().grad().fill(0);
    CapturedStep(group.runtime(), step).replay();
    EXPECT_EQ(values(model.last.weight().grad()), eager);
  });
}

TEST(FreezingOnRanks, CanBeCaptured) {
  expect_a_capture_to_work<dist::DataParallel>();
  expect_a_capture_to_work<dist::Fsdp>();
}

TEST(FreezingOnRanks, DdpRefusesRanksThatDifferAndALaterThaw) {
  run_ranks(2, [&](dist::ProcessGroup& group) {
    Net model;
    model.initialize(group.runtime(), 1);
    model.middle.set_requires_grad(group.rank() == 0);
    EXPECT_THAT(error_of([&] { dist::DataParallel(model, group); }), HasSubstr("1.weight, frozen"));
    model.middle.set_requires_grad(false);
    dist::DataParallel ddp(model, group);
    model.middle.set_requires_grad(true);
    const Variable loss = mean(model(Tensor::zeros(group.runtime(), {2, 4})));
    EXPECT_THAT(error_of([&] { ddp.backward(loss, 0.5); }), HasSubstr("1.weight was frozen"));
  });
}

// What DDP and FSDP call when another rank had a gradient.
TEST_F(Freezing, RefusesAGradientFromAnotherRank) {
  backward();
  model_.set_requires_grad(false);
  EXPECT_THAT(error_of([&] { model_.last.weight().mark_grad_present(); }),
              HasSubstr("alike on every rank"));
}

}  // namespace
}  // namespace coppice::nn
