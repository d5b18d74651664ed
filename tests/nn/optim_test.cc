#include <cmath>
#include <memory>

#include "base/text.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "nn/optim/schedule.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/reference/reference.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using ::testing::Key;

constexpr int kSteps = 6;
constexpr double kRate = 0.1;

// The same settings as in make_pytorch_fixtures.py.
std::unique_ptr<Optimizer> make_optimizer(const std::string& name, const Module& model) {
  const std::map<std::string, SgdOptions> sgd = {
      {"sgd", {}},
      {"sgd_decay", {.weight_decay = 0.05}},
      {"sgd_momentum", {.momentum = 0.9, .weight_decay = 0.05}},
      {"sgd_nesterov", {.momentum = 0.8, .nesterov = true, .weight_decay = 0.05}}};
  const std::map<std::string, AdamOptions> adam = {
      {"adam", {}},
      {"adam_tuned", {.beta1 = 0.8, .beta2 = 0.9, .epsilon = 1e-3, .weight_decay = 0.05}},
      {"adamw", {.weight_decay = 0.05, .decoupled_decay = true}}};
  const std::map<std::string, AdadeltaOptions> adadelta = {
      {"adadelta", {}}, {"adadelta_tuned", {.rho = 0.5, .epsilon = 0.1, .weight_decay = 0.05}}};
  if (adadelta.contains(name)) {
    return std::make_unique<Adadelta>(model.parameters(), adadelta.at(name));
  }
  if (sgd.contains(name)) return std::make_unique<Sgd>(model.parameters(), sgd.at(name));
  return std::make_unique<Adam>(model.parameters(), adam.at(name));
}

// Trains a weight and a bias on hashed gradients. The bias has one on odd steps only.
struct Training {
  Training(Runtime& device, const std::string& name, DType precision = DType::kFloat32)
      : runtime(device), dtype(precision) {
    model.initialize(runtime, 0, dtype);
    for (const auto& [key, tensor] : model.state_dict()) {
      tensor.copy_from(hashed(runtime, key, tensor.shape(), dtype));
    }
    optimizer = make_optimizer(name, model);
  }

  void prepare(int step) {
    optimizer->zero_grad();
    for (const Parameter& parameter : model.parameters()) {
      if (parameter.name() == "bias" && step % 2 == 0) continue;
      Variable(parameter).backward(
          hashed(runtime, fmt::format("{}{}", parameter.name(), step), parameter.shape(), dtype));
    }
    optimizer->set_learning_rate(cosine_schedule(kRate, step, kSteps));
  }

  void run(int begin, int end) {
    for (int step = begin; step < end; ++step) {
      prepare(step);
      optimizer->step();
    }
  }

  NamedTensors whole_state() const {
    NamedTensors state = model.state_dict();
    state.merge(optimizer->state_dict());
    return state;
  }

  std::vector<float> weights() const { return model.weight().value().to_vector<float>(); }

  Runtime& runtime;
  DType dtype;
  Conv2d model{3, 2, 2};
  std::unique_ptr<Optimizer> optimizer;
};

class Optimizers : public ::testing::TestWithParam<std::string> {
 protected:
  void expect_pytorch_result(Runtime& runtime, DType dtype, double tolerance) {
    Training training(runtime, GetParam(), dtype);
    training.run(0, kSteps);
    const NamedTensors expected = load_fixture(runtime, "optimizers");
    for (const auto& [name, tensor] : training.model.state_dict()) {
      EXPECT_TRUE(is_close(tensor, expected.at(GetParam() + '.' + name), tolerance)) << name;
    }
  }

  Runtime runtime_{cpu_device()};
};

TEST_P(Optimizers, MatchPyTorch) {
  Runtime reference(reference_device());
  expect_pytorch_result(reference, DType::kFloat64, 1e-14);
  expect_pytorch_result(runtime_, DType::kFloat32, 5e-7);
}

TEST_P(Optimizers, KeepPrunedWeightsAtExactlyZero) {
  Training dense(runtime_, GetParam());
  dense.run(0, kSteps);
  Training pruned(runtime_, GetParam());
  // Pruned midway, when the moments would carry a weight away from zero.
  pruned.run(0, 2);
  const Parameter& weight = pruned.model.weight();
  weight.set_mask((hashed(runtime_, "mask", weight.shape(), DType::kFloat32) > 0).value());
  pruned.run(2, kSteps);

  const Variable expected = where(weight.mask(), dense.model.weight(), 0);
  EXPECT_TRUE(is_close(weight.value(), expected.value(), 0));
  EXPECT_NE(pruned.weights(), dense.weights());
  for (const auto& [name, tensor] : pruned.whole_state()) {
    if (tensor.shape() != weight.shape()) continue;
    for (const float value : where(weight.mask(), 0, tensor).value().to_vector<float>()) {
      EXPECT_TRUE(value == 0 && !std::signbit(value)) << name;
    }
  }
}

TEST_P(Optimizers, RepeatThemselvesAfterARewindInPlace) {
  Training training(runtime_, GetParam());
  const int64_t optimizer_bytes = runtime_.ledger().balance()[Purpose::kOptimizer];
  const NamedTensors live = training.whole_state();
  training.run(0, 2);
  NamedTensors snapshot;
  for (const auto& [name, tensor] : live) snapshot[name] = tensor.clone();
  training.run(2, kSteps);
  const std::vector<float> first = training.weights();
  for (const auto& [name, tensor] : live) tensor.copy_from(snapshot.at(name));
  training.run(2, kSteps);
  EXPECT_EQ(training.weights(), first);
  EXPECT_EQ(runtime_.ledger().balance()[Purpose::kOptimizer], optimizer_bytes);
}

TEST_P(Optimizers, FollowTheScheduleFromACapturedStep) {
  Training eager(runtime_, GetParam());
  eager.run(0, kSteps);
  Training captured(runtime_, GetParam());
  captured.run(0, 1);
  CapturedStep update(runtime_, [&] { captured.optimizer->step(); });
  for (int step = 1; step < kSteps; ++step) {
    captured.prepare(step);
    update.replay();
  }
  EXPECT_EQ(captured.weights(), eager.weights());
}

TEST_P(Optimizers, SpoilABackwardThatStillNeedsTheOldWeights) {
  Training training(runtime_, GetParam());
  const Variable loss = sum(pow(training.model.weight(), 2));
  training.run(0, 1);
  EXPECT_THAT(error_of([&] { loss.backward(); }), HasSubstr("changed in place"));
}

INSTANTIATE_TEST_SUITE_P(Every, Optimizers,
                         ::testing::Values("sgd", "sgd_decay", "sgd_momentum", "sgd_nesterov",
                                           "adam", "adam_tuned", "adamw", "adadelta",
                                           "adadelta_tuned"),
                         [](const auto& entry) { return entry.param; });

TEST(Optimizer, NamesItsState) {
  Runtime runtime(cpu_device());
  Linear model(2, 2, {.bias = false});
  model.initialize(runtime, 0);
  EXPECT_THAT(Sgd(model.parameters(), {.momentum = 0.9}).state_dict(),
              ElementsAre(Key("learning_rate"), Key("weight.momentum_buffer")));
  EXPECT_THAT(Adam(model.parameters()).state_dict(),
              ElementsAre(Key("learning_rate"), Key("weight.exp_avg"), Key("weight.exp_avg_sq"),
                          Key("weight.step")));
}

TEST(Optimizer, RefusesBadOptions) {
  Runtime runtime(cpu_device());
  Linear model(2, 2);
  model.initialize(runtime, 0);
  const std::vector<Parameter> all = model.parameters();
  EXPECT_THAT(input_error_of([&] { Sgd(all, {.learning_rate = NAN}); }),
              HasSubstr("Sgd: the learning rate"));
  EXPECT_THAT(input_error_of([&] { Sgd(all, {.momentum = -1}); }), HasSubstr("Sgd: the momentum"));
  EXPECT_THAT(input_error_of([&] { Adam(all, {.beta2 = 1}); }), HasSubstr("Adam: a beta"));
  EXPECT_THAT(error_of([&] { Sgd({all[0], all[0]}, {}); }), HasSubstr("two parameters are named"));
  EXPECT_THAT(error_of([&] { Sgd({}, {}); }), HasSubstr("no parameters"));
}

TEST(CosineSchedule, MatchesPyTorchAndThenStaysAtZero) {
  Runtime runtime(cpu_device());
  const auto rates = load_fixture(runtime, "optimizers").at("cosine").to_vector<double>();
  for (int step = 0; step < kSteps; ++step) {
    EXPECT_NEAR(cosine_schedule(kRate, step, kSteps), rates.at(step), 1e-16);
  }
  EXPECT_EQ(cosine_schedule(kRate, kSteps + 1, kSteps), 0);
}

}  // namespace
}  // namespace coppice::nn
