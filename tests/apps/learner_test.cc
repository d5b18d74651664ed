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

}  // namespace
}  // namespace coppice::app
