#include "apps/trainer/learner.h"

#include "apps/options/flags.h"
#include "base/split.h"
#include "nn/layers/layers.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using namespace test;

TEST(Learner, TurnsDenseGradientsOffWhenTheirPassFails) {
  Options options;
  apply_settings(parse_flags(Command::kTrain, split("--lr 0.1", ' ')), options);
  Runtime runtime(cpu_device());
  dist::ProcessGroup group(runtime, {});
  Console console(-1);
  const Rank rank{options, runtime, group, console};
  auto model = std::make_unique<nn::Linear>(3, 2);
  model->initialize(runtime, 0);
  const nn::Parameter weight = model->weight();
  Learner learner(rank, std::move(model), {1, 1, 3, 2});

  const Shard bad_label{Tensor::zeros(runtime, {1, 3}), Tensor::from<int64_t>(runtime, {1}, {7}),
                        1};
  EXPECT_THAT(error_of([&] { learner.compute_gradients(bad_label, RandomKey(0), 0); }),
              HasSubstr("index 7"));
  EXPECT_FALSE(weight.wants_dense_grad());
}

}  // namespace
}  // namespace coppice::app
