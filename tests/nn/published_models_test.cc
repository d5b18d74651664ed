// Each model against torchvision's values, from tests/fixtures/make_model_fixtures.py.

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "nn/blocks.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/fixtures/fixtures.h"
#include "tests/nn/published_models.h"
#include "tests/tensor/cuda/on_stand_in.h"

namespace coppice::nn {
namespace {

using namespace test;

// Those of the ResNets, in fp32.
constexpr double kOutputTolerance = 3e-5;
constexpr double kGradientTolerance = 1e-4;

void train_without_dropout(Module& model) {
  model.train();
  for (Module* dropout : modules_of_type<Dropout>(model)) dropout->eval();
}

NamedTensors gradients_of(const Module& model) {
  NamedTensors gradients;
  for (const auto& [name, parameter] : model.named_parameters()) gradients[name] = parameter.grad();
  return gradients;
}

class Published : public OnStandIn, public ::testing::WithParamInterface<PublishedModel> {
 protected:
  const Tensor& expected(const char* key) const {
    return fixture_.at(fmt::format("{}/{}", GetParam().name, key));
  }

  // Errors are relative to each tensor's own norm. A bias that the next norm removes has a gradient
  // of 0, and is held against the largest norm.
  void expect_summaries(const char* key, const NamedTensors& tensors, double tolerance) const {
    const Tensor& table = expected(key);
    ASSERT_EQ(table.size(0), std::ssize(tensors));
    const double largest = max(table.select(1, kNorm)).item();
    int64_t row = 0;
    for (const auto& [name, tensor] : tensors) {
      const std::vector<double> wanted = table.select(0, row++).to_vector<double>();
      const std::vector<double> got = summarize(tensor);
      const double scale = wanted[kNorm] < 1e-10 * largest ? largest : wanted[kNorm];
      for (const int column : {kNorm, kProjection}) {
        EXPECT_NEAR(got[column], wanted[column], tolerance * scale) << key << " of " << name;
      }
    }
  }

  void expect_torchvisions_step(const DeviceFactory& device) {
    Runtime runtime(device);
    const std::unique_ptr<Module> model = GetParam().declare_small();
    model->initialize(runtime, 0);
    for (const Parameter& parameter : model->parameters()) {
      parameter.value().copy_from(hashed_parameter(runtime, parameter.name(), parameter.shape()));
    }
    const std::string batch = fmt::format("batch{}.0", static_cast<int>(expected("seed").item()));
    const Tensor images = hashed(runtime, batch, GetParam().batch_shape(4), DType::kFloat32);
    const auto expect_logits = [&](const char* key) {
      Variable logits = (*model)(images);
      EXPECT_TRUE(is_close(logits.value(), expected(key), kOutputTolerance)) << key;
      return logits;
    };

    train_without_dropout(*model);
    cross_entropy(expect_logits("logits"), hashed_indices(runtime, batch, {4}, 10)).backward();
    expect_summaries("gradients", gradients_of(*model), kGradientTolerance);
    NamedTensors statistics = model->buffers();
    std::erase_if(statistics, [](const auto& entry) { return entry.second.rank() == 0; });
    expect_summaries("statistics", statistics, kOutputTolerance);

    const NoGrad no_grad(runtime);
    model->eval();
    expect_logits("eval_logits");
    for (const Parameter& parameter : model->parameters()) {
      if (parameter.shape().rank() == 1) parameter.value().copy_from((parameter * 3).value());
    }
    train_without_dropout(*model);
    expect_logits("saturated_logits");
  }

  Runtime host_{cpu_device()};
  NamedTensors fixture_ = load_fixture(host_, "models");
};

TEST_P(Published, HasTorchvisionsNamesShapesAndInitialisation) {
  const std::unique_ptr<Module> model = GetParam().declare_whole();
  const Shapes shapes = model->shapes();
  // A few rows of each weight show how it is drawn.
  Shapes samples;
  for (const auto& [name, shape] : shapes) {
    if (shape.rank() > 1) (samples[name] = shape)[0] = std::min<int64_t>(shape[0], 32);
  }
  model->resize(samples);
  model->initialize(host_, 1);

  const std::vector<double> mean_squares = expected("mean_squares").to_vector<double>();
  std::string lines;
  int64_t count = 0;
  size_t place = 0;
  for (const Parameter& parameter : model->parameters()) {
    lines += fmt::format("{} {}\n", parameter.name(), shapes.at(parameter.name()));
    count += shapes.at(parameter.name()).count();
    // Five standard errors of the difference between two samples, unless it is a constant.
    const double wanted = mean_squares.at(place++);
    const double error = 10 / std::sqrt(static_cast<double>(parameter.shape().count()));
    EXPECT_NEAR(mean(parameter * parameter).item(), wanted, wanted == 1 ? 0 : wanted * error)
        << parameter.name();
  }
  for (const auto& [name, buffer] : model->buffers()) {
    lines += fmt::format("{} {}\n", name, buffer.shape());
  }
  EXPECT_EQ(count, expected("count").item());
  EXPECT_EQ(hashed_indices(host_, lines, {1}, 1 << 24).item(), expected("names").item()) << lines;
}

TEST_P(Published, GivesTorchvisionsLogitsAndGradientsOnTheCpu) {
  expect_torchvisions_step(cpu_device());
}

TEST_P(Published, GivesTorchvisionsLogitsAndGradientsOnTheStandIn) {
  expect_torchvisions_step(cuda_device({}));
}

TEST_P(Published, DropsAsMuchAsTorchvisions) {
  const std::unique_ptr<Module> model = GetParam().declare_small();
  model->initialize(host_, 1);
  std::vector<float> probabilities;
  const Graph graph = trace_graph(*model, Tensor::zeros(host_, GetParam().batch_shape(1)));
  for (const Graph::Op& op : graph.ops) {
    if (op.kind != OpKind::kDropout) continue;
    probabilities.push_back(static_cast<float>(op.attribute<double>("probability")));
  }
  EXPECT_EQ(probabilities, expected("dropouts").to_vector<float>());
}

TEST_P(Published, CheckpointingItsBlocksChangesNoBit) {
  const auto state_after_a_step = [&](bool is_checkpointed) {
    const std::unique_ptr<Module> model = GetParam().declare_small();
    EXPECT_GE(blocks_of(*model).size(), 3);
    if (is_checkpointed) checkpoint_blocks(*model);
    model->initialize(host_, 1);
    const Variable logits = (*model)(random_tensor(host_, GetParam().batch_shape(2), 1));
    cross_entropy(logits, hashed_indices(host_, "labels", {2}, 10)).backward();
    NamedTensors state = gradients_of(*model);
    state.merge(model->buffers());
    return state;
  };
  const NamedTensors plain = state_after_a_step(false);
  for (const auto& [name, tensor] : state_after_a_step(true)) {
    EXPECT_TRUE(is_close(tensor, plain.at(name), 0)) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(, Published, ::testing::ValuesIn(published_models()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace coppice::nn
