#include <cmath>

#include "autograd/generator.h"
#include "autograd/ops/ops.h"
#include "nn/layers.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using ::testing::Each;
using ::testing::Key;

std::vector<float> values(const Variable& x) { return x.value().to_vector<float>(); }

class SmallNet : public Sequential {
 public:
  SmallNet() {
    append<Conv2d>(2, 4, 3, Conv2dOptions{.padding = 1, .bias = false});
    append<BatchNorm2d>(4);
    append<ReLU>();
    append<Flatten>();
    append<Linear>(4 * 3 * 3, 5);
  }
};

class Modules : public ::testing::Test {
 protected:
  Tensor images(uint64_t seed = 0) { return random_tensor(runtime_, {4, 2, 3, 3}, seed); }

  Runtime runtime_{cpu_device()};
};

TEST_F(Modules, NameParametersAndBuffersAsPyTorchDoes) {
  SmallNet model;
  model.initialize(runtime_, 1);
  EXPECT_THAT(model.state_dict(),
              ElementsAre(Key("0.weight"), Key("1.bias"), Key("1.num_batches_tracked"),
                          Key("1.running_mean"), Key("1.running_var"), Key("1.weight"),
                          Key("4.bias"), Key("4.weight")));
  std::vector<std::string> prunable;
  for (const Parameter& parameter : model.parameters()) {
    if (parameter.is_prunable()) prunable.push_back(parameter.name());
  }
  EXPECT_THAT(prunable, ElementsAre("0.weight", "4.weight"));
}

TEST_F(Modules, ListASharedParameterOnceAndSumItsGradients) {
  class Tied : public Module {
   public:
    Tied() : table_(add<Embedding>("table", 3, 2)), head_(add_parameter("head", table_.weight())) {}
    Variable forward(const Variable& tokens) override { return linear(table_(tokens), head_); }

   private:
    Embedding& table_;
    Parameter head_;
  };
  Tied model;
  model.initialize(runtime_, 1);
  ASSERT_EQ(model.parameters().size(), 1U);
  EXPECT_THAT(model.state_dict(), ElementsAre(Key("head"), Key("table.weight")));
  model.parameters()[0].value().fill(1);
  sum(model(Tensor::from<int64_t>(runtime_, {1}, {2}))).backward();
  EXPECT_THAT(values(model.parameters()[0].grad()), ElementsAre(1, 1, 1, 1, 4, 4));
}

TEST_F(Modules, ChangeBuffersOnlyInTraining) {
  SmallNet model;
  model.initialize(runtime_, 1);
  model(images());
  model(images().slice(0, 0, 0));
  const std::string trained = encode_safetensors(model.buffers());
  EXPECT_EQ(model.buffers().at("1.num_batches_tracked").item(), 1);
  model.eval();
  const Variable whole = model(images(1));
  EXPECT_EQ(encode_safetensors(model.buffers()), trained);
  EXPECT_TRUE(
      is_close(model(images(1).slice(0, 1, 2)).value(), whole.value().slice(0, 1, 2), 1e-6));
}

TEST_F(Modules, ComeBackFromAFileWithTheSameOutputs) {
  SmallNet saved;
  SmallNet loaded;
  saved.initialize(runtime_, 1);
  loaded.initialize(runtime_, 2);
  saved(images());
  saved.eval();
  loaded.eval();
  ASSERT_NE(values(loaded(images(1))), values(saved(images(1))));
  const std::string path = fresh_folder() + "/model.safetensors";
  save_safetensors(path, saved.state_dict());
  loaded.load_state_dict(load_safetensors(runtime_, path), path);
  EXPECT_EQ(values(loaded(images(1))), values(saved(images(1))));
}

TEST_F(Modules, RefuseAStateThatDoesNotFitAndChangeNothing) {
  Linear model(3, 2);
  model.initialize(runtime_, 1);
  const std::string before = encode_safetensors(model.state_dict());
  const Tensor two = Tensor::zeros(runtime_, {2});
  EXPECT_THAT(input_error_of([&] {
                model.load_state_dict({{"bias", two}, {"weight", two}, {"extra", two}}, "a.file");
              }),
              AllOf(HasSubstr("a.file: "), HasSubstr("weight is [2] where the model has [2, 3]"),
                    HasSubstr("extra is not in the model")));
  EXPECT_THAT(input_error_of([&] { model.load_state_dict({{"bias", two}}); }),
              HasSubstr("weight is missing"));
  EXPECT_EQ(encode_safetensors(model.state_dict()), before);
}

TEST_F(Modules, StartFromPyTorchsDistributions) {
  Sequential model;
  const Linear& dense = model.append<Linear>(400, 100);
  const Conv2d& conv = model.append<Conv2d>(32, 100, 5, Conv2dOptions{.groups = 2});
  const Embedding& table = model.append<Embedding>(400, 100);
  model.append<BatchNorm1d>(3);
  model.initialize(runtime_, 1);
  // Both have a fan-in of 400 and 40,000 weights. The margins are four standard errors or more.
  for (const Variable weight : {dense.weight(), conv.weight()}) {
    EXPECT_NEAR(max(abs(weight)).item(), 0.05, 2e-5);
    EXPECT_NEAR(mean(weight).item(), 0, 6e-4);
    EXPECT_NEAR(variance(weight).item() / (0.05 * 0.05 / 3), 1, 0.02);
  }
  const NamedTensors state = model.state_dict();
  for (const char* bias : {"0.bias", "1.bias"}) {
    EXPECT_NEAR(max(abs(state.at(bias))).item(), 0.047, 0.003);
  }
  EXPECT_NEAR(mean(table.weight()).item(), 0, 0.02);
  EXPECT_NEAR(variance(table.weight()).item(), 1, 0.03);
  EXPECT_NEAR(mean(abs(table.weight()) < 1).item(), 0.6827, 0.01);
  for (const char* name : {"3.weight", "3.running_var"})
    EXPECT_THAT(values(state.at(name)), Each(1));
  for (const char* name : {"3.bias", "3.running_mean"})
    EXPECT_THAT(values(state.at(name)), Each(0));
}

TEST_F(Modules, DrawFromTheSeedAndTheNameAlone) {
  const auto second_weight = [&](int64_t first_width, uint64_t seed) {
    Sequential model;
    const Linear& first = model.append<Linear>(first_width, 4);
    const Linear& second = model.append<Linear>(4, 4);
    model.initialize(runtime_, seed);
    EXPECT_NE(values(first.weight()), values(second.weight()));
    return values(second.weight());
  };
  EXPECT_EQ(second_weight(4, 1), second_weight(9, 1));
  EXPECT_NE(second_weight(4, 1), second_weight(4, 2));
}

TEST_F(Modules, CanDrawAShardAlone) {
  for (const Initializer initializer : {Initializer::uniform(1), Initializer::normal(1)}) {
    const std::vector<float> whole = initializer.draw(RandomKey(1), 0, 100);
    EXPECT_EQ(initializer.draw(RandomKey(1), 37, 61),
              std::vector<float>(whole.begin() + 37, whole.begin() + 61));
  }
}

TEST_F(Modules, DrawEachElementAsRandomWouldAtItsIndex) {
  const RandomKey key = RandomKey(3).with("layer");
  const int64_t begin = (int64_t{1} << 32) - 300;
  const std::vector<float> normal = Initializer::normal(0.3).draw(key, begin, begin + 700);
  const std::vector<float> uniform = Initializer::uniform(0.3).draw(key, begin, begin + 700);
  for (int64_t i = 0; i < 700; ++i) {
    ASSERT_EQ(normal[i], 0.3F * Random(key, begin + i).normal());
    ASSERT_EQ(uniform[i], 0.3F * (2 * Random(key, begin + i).uniform() - 1));
  }
}

TEST_F(Modules, RefuseADropoutThatEvalWouldNotReach) {
  Dropout unregistered;
  EXPECT_THAT(test::error_of([&] { unregistered(images()); }), test::HasSubstr("Register it"));
}

TEST_F(Modules, DropTheSameElementsHoweverABatchIsSplit) {
  Dropout model(0.5);
  model.initialize(runtime_, 1);
  const Tensor batch = images();
  const auto run = [&](int64_t begin, int64_t end, Layout layout) {
    runtime_.state<RandomState>().seek(runtime_, RandomKey(5), 100 + begin);
    return model(batch.slice(0, begin, end).contiguous(layout));
  };
  const Variable whole = run(0, 4, Layout::kRowMajor);
  const Layout other = Layout::kChannelsLast;
  EXPECT_NE(values(whole), values(batch));
  EXPECT_EQ(values(cat({run(0, 1, other), run(1, 1, other), run(1, 4, other)})), values(whole));
  model.eval();
  EXPECT_EQ(values(model(batch)), values(batch));
}

TEST_F(Modules, PassTheirOptionsToTheirOps) {
  const Tensor x = random_tensor(runtime_, {2, 4, 6, 6}, 0);
  const PoolOptions pool{.stride = 2, .padding = 1};
  EXPECT_EQ(values(MaxPool2d(3, pool)(x)), values(max_pool2d(x, 3, pool)));
  EXPECT_EQ(values(AvgPool2d(3, pool)(x)), values(avg_pool2d(x, 3, pool)));
  EXPECT_EQ(values(GlobalAvgPool2d()(x)), values(mean(x, {2, 3})));
  EXPECT_EQ(values(LeakyReLU(0.3)(x)), values(leaky_relu(x, 0.3)));

  Conv2d conv(4, 2, {3, 1}, {.stride = 2, .padding = {1, 0}, .dilation = 2, .groups = 2});
  conv.initialize(runtime_, 1);
  EXPECT_EQ(values(conv(x)),
            values(conv2d(x, conv.weight(), conv.state_dict().at("bias"), {2, {1, 0}, 2, 2})));

  BatchNorm1d norm(1, {.momentum = 0.5, .epsilon = 12});
  norm.initialize(runtime_, 1);
  EXPECT_THAT(values(norm(Tensor::from<float>(runtime_, {2, 1}, {0, 4}))), ElementsAre(-0.5, 0.5));
  EXPECT_EQ(norm.buffers().at("running_mean").item(), 1);
}

TEST_F(Modules, ExplainMisuse) {
  const Tensor row = Tensor::zeros(runtime_, {1, 3});
  EXPECT_THAT(error_of([&] { Linear(3, 2)(row); }), HasSubstr("call initialize()"));
  EXPECT_THAT(error_of([&] { BatchNorm2d{3}(row); }),
              HasSubstr("BatchNorm2d: the input must be [N, C, H, W], not [1, 3]"));
  EXPECT_THAT(error_of([] { Conv2d(3, 4, 1, {.groups = 2}); }), HasSubstr("cut into 2 groups"));
  EXPECT_THAT(error_of([] { Conv2d(3, 4, 0); }), HasSubstr("at least 1"));
}

TEST(Parameters, AWeightThatIsUsedTwiceGetsBothGradients) {
  Runtime runtime(cpu_device());
  Linear layer(2, 2, {.bias = false});
  layer.initialize(runtime, 1);
  const Tensor x = Tensor::from<float>(runtime, {1, 2}, {1, 2});
  // From the second pass on, one use may write straight into the gradient's buffer.
  for (int pass = 0; pass < 3; ++pass) {
    layer.parameters()[0].zero_grad();
    sum(layer(x) + 10 * layer(x)).backward();
    EXPECT_THAT(layer.parameters()[0].grad().to_vector<float>(), test::ElementsAre(11, 22, 11, 22));
  }
}

}  // namespace
}  // namespace coppice::nn
