#include "apps/train/learner.h"
#include "apps/cli/command_line.h"
#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/cli/settings.h"
#include "apps/run/rank.h"
#include "apps/tasks/classification.h"
#include "apps/train/workload.h"
#include "base/strings.h"
#include "nn/layers.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using namespace test;

TEST(Learner, TurnsDenseGradientsOffWhenTheirPassFails) {
  Options options;
  apply_settings(parse_command_line(Command::kTrain, split("--lr 0.1", ' ')).settings, options);
  Runtime runtime(cpu_device());
  dist::ProcessGroup group(runtime, {});
  Console console(-1);
  const Rank rank{options, runtime, group, console};
  auto model = std::make_unique<nn::Linear>(3, 2);
  model->initialize(runtime, 0);
  const nn::Parameter weight = model->weight();
  const Extensions none;
  const Workload task = classifier(options, {1, 1, 3, 2}, none);
  Learner learner(rank, std::move(model), task);

  const data::Batch bad_label{.tensors = {{"image", Tensor::zeros(runtime, {1, 3})},
                                          {"label", Tensor::from<int64_t>(runtime, {1}, {7})}},
                              .size = 1,
                              .global_size = 1,
                              .shards = {{0, 1}}};
  EXPECT_THAT(error_of([&] { learner.compute_gradients(bad_label, RandomKey(0)); }),
              HasSubstr("index 7"));
  EXPECT_FALSE(weight.wants_dense_grad());
}

TEST(Teacher, GivesPytorchsLossAndGradient) {
  Options options;
  options.model = "lenet300";
  options.distill_temperature = 3;
  options.distill_weight = 0.7;
  Runtime runtime(cpu_device());
  dist::ProcessGroup group(runtime, {});
  Console console(-1);
  const Rank rank{options, runtime, group, console};
  const Extensions none;
  const Workload task = classifier(options, {1, 1, 1, 2}, none);
  const Teacher teacher(rank, task);
  const NamedTensors fixture = load_fixture(runtime, "distillation");
  for (const std::string name : {"rows.", "pixels."}) {
    const auto given = [&](const char* key) { return fixture.at(name + key); };
    const Variable logits = Variable::leaf(given("logits").to(DType::kFloat32));
    const Variable loss = teacher.blend(cross_entropy(logits, given("labels")), logits,
                                        given("teacher").to(DType::kFloat32));
    loss.backward();
    EXPECT_TRUE(is_close(loss.value(), given("loss"), 1e-6)) << name;
    EXPECT_TRUE(is_close(logits.grad(), given("grad"), 1e-6)) << name;
  }
}

}  // namespace
}  // namespace coppice::app
