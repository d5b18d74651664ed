#include <cmath>
#include <memory>

#include "base/text.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "nn/optim/schedule.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using ::testing::Key;

constexpr int kSteps = 6;
constexpr double kRate = 0.1;

// A user's own optimiser: torch.optim.Adamax with its defaults, from public names alone.
class Adamax : public Optimizer {
 public:
  Adamax(const ParameterGroups& groups, double learning_rate, double weight_decay)
      : Optimizer("Adamax", groups, learning_rate, weight_decay) {
    add_moment("exp_avg");
    add_moment("exp_inf");
    add_step_counts();
  }

  void step() override {
    update_each([](const Update& update) {
      const Tensor& average = update.moment("exp_avg");
      const Tensor& largest = update.moment("exp_inf");
      const Variable grad = update.grad + update.weight_decay * update.weight;
      average.copy_from((0.9 * average + 0.1 * grad).value());
      largest.copy_from(maximum(0.999 * largest, abs(grad) + 1e-8).value());
      const Variable correction = 1 - exp(cast(update.steps, grad.dtype()) * std::log(0.9));
      update.weight.add_in_place((-update.learning_rate / correction * average / largest).value());
    });
  }
};

std::unique_ptr<Optimizer> make_grouped_optimizer(const std::string& name, const Module& model) {
  const Parameter weight = model.parameters()[0];
  const Parameter bias = model.parameters()[1];
  const ParameterGroups groups = {
      {.parameters = {bias}}, {.parameters = {weight}, .learning_rate = 0.03, .weight_decay = 0.2}};
  if (name == "sgd_groups") {
    return std::make_unique<Sgd>(
        groups, SgdOptions{.learning_rate = kRate, .momentum = 0.9, .weight_decay = 0.05});
  }
  if (name == "adamw_groups") {
    return std::make_unique<Adam>(
        groups, AdamOptions{.learning_rate = kRate, .weight_decay = 0.05, .decoupled_decay = true});
  }
  if (name == "adamax_groups") return std::make_unique<Adamax>(groups, kRate, 0.05);
  return std::make_unique<Adadelta>(groups,
                                    AdadeltaOptions{.learning_rate = kRate, .weight_decay = 0.05});
}

// The same settings as in make_optimizer_fixtures.py.
std::unique_ptr<Optimizer> make_optimizer(const std::string& name, const Module& model) {
  if (name.ends_with("_groups")) return make_grouped_optimizer(name, model);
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
  const std::map<std::string, RMSpropOptions> rmsprop = {
      {"rmsprop", {}},
      {"rmsprop_momentum",
       {.alpha = 0.9, .epsilon = 0.0316, .weight_decay = 0.05, .momentum = 0.9}},
      {"rmsprop_centered",
       {.alpha = 0.9, .epsilon = 0.01, .weight_decay = 0.05, .momentum = 0.5, .centered = true}}};
  if (rmsprop.contains(name))
    return std::make_unique<RMSprop>(model.parameters(), rmsprop.at(name));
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

TEST_P(Optimizers, ResumeFromAFileWithTheirRates) {
  Training first(runtime_, GetParam());
  first.run(0, 3);
  first.prepare(3);
  const std::string path = fresh_folder() + "/state.safetensors";
  save_safetensors(path, first.whole_state());
  first.optimizer->step();

  Training resumed(runtime_, GetParam());
  resumed.prepare(3);
  resumed.optimizer->set_learning_rate(5);
  const NamedTensors saved = load_safetensors(runtime_, path);
  for (const auto& [name, tensor] : resumed.whole_state()) tensor.copy_from(saved.at(name));
  resumed.optimizer->step();
  EXPECT_EQ(encode_safetensors(resumed.whole_state()), encode_safetensors(first.whole_state()));
}

TEST_P(Optimizers, FollowAChangedMaskFromACapturedStep) {
  const auto train = [&](bool captures) {
    Training training(runtime_, GetParam());
    const Parameter& weight = training.model.weight();
    weight.set_mask(Tensor::full(runtime_, weight.shape(), 1, {DType::kBool}));
    training.run(0, 1);
    CapturedStep update(runtime_, [&] { training.optimizer->step(); });
    weight.set_mask((hashed(runtime_, "mask", weight.shape(), DType::kFloat32) > 0).value());
    for (int step = 1; step < kSteps; ++step) {
      training.prepare(step);
      captures ? update.replay() : training.optimizer->step();
    }
    EXPECT_EQ(sum(where(weight.mask(), 0, abs(weight.value()))).item(), 0);
    return training.weights();
  };
  EXPECT_EQ(train(true), train(false));
}

TEST_P(Optimizers, LeaveAFrozenParameterAndItsMomentsAlone) {
  Training training(runtime_, GetParam());
  training.run(0, 2);
  const std::string before = encode_safetensors(training.whole_state());
  training.model.set_requires_grad(false);  // Both still had gradients.
  training.optimizer->step();
  EXPECT_EQ(encode_safetensors(training.whole_state()), before);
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
                                           "adadelta_tuned", "rmsprop", "rmsprop_momentum",
                                           "rmsprop_centered", "sgd_groups", "adamw_groups",
                                           "adadelta_groups", "adamax_groups"),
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

TEST(Optimizer, KeepsARateForEachGroup) {
  Runtime runtime(cpu_device());
  Linear model(2, 2);
  model.initialize(runtime, 0);
  const std::vector<Parameter> weights = {model.parameters()[0]};
  const std::vector<Parameter> biases = {model.parameters()[1]};
  Sgd sgd({{weights, 0.25}, {biases}, {}}, {.learning_rate = 1});
  const auto rates = [&] {
    std::vector<double> all;
    for (const auto& [name, rate] : sgd.state_dict()) all.push_back(rate.item());
    return all;
  };
  EXPECT_THAT(sgd.state_dict(),
              ElementsAre(Key("learning_rate"), Key("learning_rate.1"), Key("learning_rate.2")));
  EXPECT_THAT(rates(), ElementsAre(0.25, 1, 1));
  sgd.set_group_learning_rate(1, 3);
  EXPECT_THAT(rates(), ElementsAre(0.25, 3, 1));
  sgd.set_learning_rate(2);
  EXPECT_THAT(rates(), ElementsAre(0.5, 2, 2));
  sgd.step();

  EXPECT_THAT(error_of([&] { sgd.set_group_learning_rate(3, 1); }), HasSubstr("no group number 3"));
  EXPECT_THAT(error_of([&] { Sgd({{weights}, {weights, 0.1}}, {}); }),
              HasSubstr("two parameters are named"));
  EXPECT_THAT(input_error_of([&] { Sgd({{weights, -1}}, {}); }), HasSubstr("the learning rate"));
  EXPECT_THAT(input_error_of([&] { Sgd({{weights, 1, -1}}, {}); }), HasSubstr("the weight decay"));
  EXPECT_THAT(error_of([&] { Sgd({{weights, 1}}, {}).set_learning_rate(1); }),
              HasSubstr("which is 0.001"));
  EXPECT_THAT(error_of([&] { Sgd({{weights, 1}}, {.learning_rate = 0}).set_learning_rate(1); }),
              HasSubstr("set_group_learning_rate"));
}

// Its rule looks at the whole layer, and divides 0 by 0 where that is pruned.
TEST(OwnOptimizer, SeesZerosAndLeavesZerosWherePruned) {
  struct Normalized : Optimizer {
    explicit Normalized(const ParameterGroups& groups) : Optimizer("Normalized", groups, 1) {
      add_moment("sign");
    }
    void step() override {
      update_each([](const Update& update) {
        EXPECT_THAT(error_of([&] { update.moment("other"); }), HasSubstr("add_moment()"));
        update.moment("sign").copy_from((update.grad / abs(update.grad)).value());
        update.weight.copy_from((update.moment("sign") * sum(update.grad + update.weight)).value());
      });
    }
  };
  Runtime runtime(cpu_device());
  Linear model(3, 1, {.bias = false});
  model.initialize(runtime, 0);
  model.weight().set_mask(Tensor::from<uint8_t>(runtime, {1, 3}, {1, 0, 1}).to(DType::kBool));
  model.weight().set_dense_grad(true);
  model.weight().value().fill(1);
  Normalized optimizer(model.parameters());
  sum(model(Tensor::from<float>(runtime, {1, 3}, {5, 100, -3}))).backward();
  optimizer.step();
  EXPECT_THAT(model.weight().value().to_vector<float>(), ElementsAre(4, 0, -4));
  EXPECT_THAT(optimizer.state_dict().at("weight.sign").to_vector<float>(), ElementsAre(1, 0, -1));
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
