#include <cmath>

#include "apps/cli/command_line.h"
#include "apps/cli/options.h"
#include "apps/cli/settings.h"
#include "apps/train/update_rule.h"
#include "base/strings.h"
#include "base/text.h"
#include "nn/layers.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/reference/reference.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

// The settings are those of tests/fixtures/make_recipe_fixtures.py.
namespace coppice::app {
namespace {

using namespace test;

constexpr int64_t kSteps = 5;  // In an epoch.

Options options_of(const std::string& flags) {
  Options options;
  apply_settings(parse_command_line(Command::kTrain, split(flags, ' ')).settings, options);
  return options;
}

TEST(Schedules, GivePyTorchsRates) {
  const std::map<std::string, std::string> cases = {
      {"steplr", "steplr --lr-step-size 2"},
      {"steplr_warmed",
       "steplr --lr-step-size 3 --lr-gamma 0.5 --lr-warmup-epochs 2 --lr-warmup-method constant "
       "--lr-warmup-decay 0.1"},
      {"cosineannealinglr", "cosineannealinglr --lr-warmup-epochs 3 --lr-min 0.001"},
      {"exponentiallr", "exponentiallr --lr-gamma 0.9 --lr-warmup-epochs 2"},
      {"multistep", "multistep --lr-milestones 3 7"},
      {"cosine", "cosine"},
      {"cosine_warmed", "cosine --lr-warmup-epochs 2"},
      {"step_warmed", "step --lr-step-size 3 --lr-warmup-epochs 1"},
      {"triangular", "triangular"},
      {"onecycle", "onecycle"}};
  Runtime runtime(cpu_device());
  const NamedTensors expected = load_fixture(runtime, "recipe");
  for (const auto& [name, flags] : cases) {
    const nn::Schedule schedule =
        make_schedule(options_of("--lr 0.5 --epochs 9 --lr-scheduler " + flags), kSteps);
    const std::vector<double> rates = expected.at(name).to_vector<double>();
    for (int64_t step = 0; step < 9 * kSteps; ++step) {
      EXPECT_NEAR(schedule.rate_at(step), rates.at(step), 1e-15) << name << " at step " << step;
    }
  }
}

TEST(Schedules, TheDefaultIsThePlainCosineToTheBit) {
  const nn::Schedule schedule = make_schedule(options_of("--lr 0.1"), 47);
  for (int64_t step = 0; step < 141; ++step) {
    EXPECT_EQ(schedule.rate_at(step), nn::cosine_schedule(0.1, step, 141));
  }
}

TEST(Schedules, StayWithinThePeakInRunsOfAnyLength) {
  for (const std::string name :
       {"cosine", "triangular", "onecycle", "constant", "cosineannealinglr"}) {
    for (int64_t steps = 1; steps < 12; ++steps) {
      for (const int warmup : {0, 1, 3}) {
        const nn::Schedule schedule = make_schedule(
            options_of(fmt::format("--lr 1 --epochs 2 --lr-scheduler {} --lr-warmup-epochs {}",
                                   name, warmup)),
            steps);
        for (int64_t step = 0; step < 2 * steps; ++step) {
          EXPECT_THAT(schedule.rate_at(step), AllOf(::testing::Gt(0), ::testing::Le(1))) << name;
        }
      }
    }
  }
}

// Three epochs on hashed gradients.
struct Training {
  Training(Runtime& device, DType precision, const std::string& more_flags = "")
      : runtime(device),
        dtype(precision),
        options(options_of(
            "--lr 0.1 --weight-decay 0.1 --norm-weight-decay 0.02 --bias-weight-decay 0.3 "
            "--clip-grad-norm 3.2 --epochs 3 --lr-warmup-epochs 1 --batch-size 30 --model-ema "
            "--model-ema-steps 2 --model-ema-decay 0.99" +
            more_flags)) {
    model.append<nn::Conv2d>(3, 2, 2);
    model.append<nn::BatchNorm2d>(2);
    model.initialize(runtime, 0, dtype);
    for (const nn::Parameter& parameter : model.parameters()) {
      parameter.value().copy_from(hashed(runtime, parameter.name(), parameter.shape(), dtype));
    }
    rule.emplace(options, model);
  }

  void run(int begin, int end) {
    for (int step = begin; step < end; ++step) {
      rule->optimizer().zero_grad();
      for (const nn::Parameter& parameter : model.parameters()) {
        Variable(parameter).backward(
            hashed(runtime, fmt::format("{}{}", parameter.name(), step), parameter.shape(), dtype));
      }
      model.buffers()
          .at("1.running_mean")
          .copy_from(hashed(runtime, fmt::format("mean{}", step), {2}, dtype));
      rule->clip_gradients();
      rule->optimizer().step();
      if (const auto decay = average_decay_at(options, step, kSteps)) {
        rule->average()->update(*decay);
      }
    }
  }

  void expect_model_to_be(const std::string& prefix, double tolerance) const {
    const NamedTensors expected = load_fixture(runtime, "recipe");
    for (const auto& [name, tensor] : model.state_dict()) {
      EXPECT_TRUE(is_close(tensor, expected.at(prefix + name), tolerance)) << prefix << name;
    }
  }

  Runtime& runtime;
  DType dtype;
  Options options;
  nn::Sequential model;
  std::optional<UpdateRule> rule;
};

void expect_torchvisions_result(const DeviceFactory& device, DType dtype, double tolerance) {
  Runtime runtime(device);
  Training training(runtime, dtype);
  training.run(0, 3 * kSteps);
  training.rule->average()->lend_to_model(
      [&] { training.expect_model_to_be("average/", tolerance); });
  training.expect_model_to_be("model/", tolerance);
  EXPECT_EQ(error_of([&] { training.rule->average()->lend_to_model([] { fail("stop"); }); }),
            "stop");
  training.expect_model_to_be("model/", tolerance);
}

TEST(UpdateRule, ClipsDecaysAndAveragesAsTorchvisionDoes) {
  expect_torchvisions_result(reference_device(), DType::kFloat64, 1e-14);
  expect_torchvisions_result(cpu_device(), DType::kFloat32, 1e-6);
}

TEST(UpdateRule, RmsPropHasTorchvisionsConstants) {
  Runtime runtime(reference_device());
  Training training(runtime, DType::kFloat64, " --opt rmsprop");
  training.run(0, 3 * kSteps);
  training.expect_model_to_be("rmsprop/model/", 1e-14);
}

TEST(UpdateRule, KeepsPrunedPlacesAtZeroInAllOfItsState) {
  Runtime runtime(cpu_device());
  for (const std::string optimizer : {"sgd", "adamw", "adadelta", "rmsprop"}) {
    Training training(runtime, DType::kFloat32, " --optimizer " + optimizer);
    training.run(0, 7);
    const nn::Parameter weight = training.model.parameters().front();
    weight.set_mask((hashed(runtime, "mask", weight.shape(), DType::kFloat32) > 0).value());
    const auto expect_zeros = [&] {
      int checked = 0;
      for (const auto& [name, tensor] : training.rule->state()) {
        if (tensor.shape() != weight.shape()) continue;
        ++checked;
        for (const float value : where(weight.mask(), 0, tensor).value().to_vector<float>()) {
          EXPECT_TRUE(value == 0 && !std::signbit(value)) << name;
        }
      }
      EXPECT_EQ(checked, optimizer == "sgd" ? 2 : 3);
    };
    training.rule->apply_masks();
    expect_zeros();
    training.run(7, 3 * kSteps);
    expect_zeros();
  }
}

}  // namespace
}  // namespace coppice::app
