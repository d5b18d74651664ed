#include "autograd/checkpoint.h"

#include <optional>

#include "autograd/generator.h"
#include "nn/blocks.h"
#include "nn/layers.h"
#include "nn/models/models.h"
#include "nn/optim/optimizer.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using MakeModel = std::unique_ptr<Module> (*)();

std::unique_ptr<Module> small_resnet() {
  return resnet({3, 8, 8, 4}, {ResNetConfig::Family::kCifar, ResNetConfig::Block::kBasic, {2, 1}});
}

std::unique_ptr<Module> small_vit() { return vit({3, 8, 8, 4}, {2, 3, 2, 8, 32, 0.2}); }

enum class Keep { kAll, kBlockInputs, kNested };

std::string trained(MakeModel make, Keep keep, DType precision, bool captures) {
  Runtime runtime(cpu_device());
  const auto model = make();
  if (keep != Keep::kAll) checkpoint_blocks(*model);
  if (keep == Keep::kNested) model->checkpoint_activations();
  model->initialize(runtime, 1);
  Sgd optimizer(model->parameters(), {.learning_rate = 0.1, .momentum = 0.9});
  const Tensor images = random_tensor(runtime, {3, 3, 8, 8}, 0);
  const Tensor labels = Tensor::from<int64_t>(runtime, {3}, {0, 3, 1});
  const auto step = [&] {
    optimizer.zero_grad();
    Variable loss;
    {
      // Two uses, which draw different numbers, and a backward pass outside the Autocast.
      const Autocast autocast(runtime, precision);
      const Variable first = (*model)(images);
      loss = cross_entropy(first + (*model)(images), labels);
    }
    loss.backward();
    optimizer.step();
  };
  std::optional<CapturedStep> captured;
  for (int i = 0; i < 3; ++i) {
    runtime.state<RandomState>().seek(runtime, RandomKey(5), 3 * i);
    if (captures && i == 1) captured.emplace(runtime, step);
    captured ? captured->replay() : step();
  }
  return encode_safetensors(model->state_dict());
}

TEST(Checkpoint, ChangesNoBitOfWeightsOrNormStatistics) {
  for (const MakeModel make : {small_resnet, small_vit}) {
    for (const DType precision : {DType::kFloat32, DType::kBFloat16}) {
      const std::string plain = trained(make, Keep::kAll, precision, false);
      EXPECT_TRUE(trained(make, Keep::kBlockInputs, precision, false) == plain);
      EXPECT_TRUE(trained(make, Keep::kBlockInputs, precision, true) == plain);
      EXPECT_TRUE(trained(make, Keep::kNested, precision, false) == plain);
    }
  }
}

TEST(Checkpoint, KeepsOnlyTheInputsOfBlocks) {
  for (const MakeModel make : {small_resnet, small_vit}) {
    Runtime runtime(cpu_device());
    const auto model = make();
    model->initialize(runtime, 1);
    const Tensor images = random_tensor(runtime, {16, 3, 8, 8}, 0);
    const auto kept = [&] {
      const Variable logits = (*model)(images);
      return runtime.ledger().balance()[Purpose::kActivations];
    };
    const int64_t plain = kept();
    checkpoint_blocks(*model);
    EXPECT_LT(kept(), plain / 2);
  }
}

class CheckpointedFunction : public ::testing::Test {
 protected:
  Runtime runtime_{cpu_device()};
  Variable x_ = Variable::leaf(Tensor::full(runtime_, {4, 50}, 2));
};

TEST_F(CheckpointedFunction, RunsOnceMoreWithTheSameNumbersAfterAnotherSeek) {
  std::vector<bool> runs;
  const Variable y = checkpoint(
      [&](const std::vector<Variable>& in) {
        runs.push_back(is_recomputing(runtime_));
        return dropout(in[0], 0.5) * in[1];
      },
      {x_, Tensor::full(runtime_, {}, 2)});
  runtime_.state<RandomState>().seek(runtime_, RandomKey(9), 100);
  sum(y).backward();
  EXPECT_THAT(runs, ElementsAre(false, true));
  EXPECT_TRUE(is_close(x_.grad(), (y / 2).value(), 0));
}

TEST_F(CheckpointedFunction, NamesAChangedInputAndChangedControlFlow) {
  const Variable y = checkpoint([](const auto& in) { return exp(in[0]); }, {x_});
  x_.value().fill(1);
  EXPECT_THAT(error_of([&] { sum(y).backward(); }), HasSubstr("changed in place"));

  const Variable z = checkpoint(
      [&](const auto& in) { return is_recomputing(runtime_) ? exp(exp(in[0])) : exp(in[0]); },
      {x_});
  EXPECT_THAT(error_of([&] { sum(z).backward(); }), HasSubstr("the function did other work"));
  EXPECT_FALSE(is_recomputing(runtime_));
}

TEST(Blocks, AreChosenByTypeOrSize) {
  const auto model = small_vit();
  EXPECT_EQ(blocks_of(*model).size(), 3);
  EXPECT_EQ(modules_of_type<EncoderBlock>(*model), blocks_of(*model));
  // Each MLP has 552 weights, and the rest of its block 320. All else has 300.
  EXPECT_EQ(modules_of_size(*model, 600), blocks_of(*model));
  EXPECT_EQ(modules_of_size(*model, 310).size(), 6);
  EXPECT_EQ(blocks_of(*lenet300({1, 8, 8, 4})).size(), 3);
}

}  // namespace
}  // namespace coppice::nn
