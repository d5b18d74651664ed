#include "nn/models/models.h"

#include <cmath>

#include "autograd/ops/ops.h"
#include "base/file.h"
#include "base/text.h"
#include "nn/optim/optimizer.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/reference/reference.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using MakeModel = std::unique_ptr<Module> (*)(const ModelSpec&);

int64_t parameter_count(const Module& model) {
  int64_t count = 0;
  for (const Parameter& parameter : model.parameters()) count += parameter.shape().count();
  return count;
}

TEST(Models, HaveThePublishedSizes) {
  EXPECT_EQ(parameter_count(*lenet300({1, 28, 28, 10})), 266'610);
  EXPECT_EQ(parameter_count(*resnet20({3, 32, 32, 10})), 272'474);
  EXPECT_EQ(parameter_count(*resnet18({3, 224, 224, 1000})), 11'689'512);
  EXPECT_EQ(parameter_count(*resnet50({3, 224, 224, 1000})), 25'557'032);
}

TEST(Models, OfEveryDepthHaveThePublishedSizes) {
  // torchvision's counts; then ResNet-20's, plus 97,216 for each further block in all three stages.
  const std::map<int, int64_t> sizes = {{34, 21'797'672}, {101, 44'549'160}, {152, 60'192'808},
                                        {32, 466'906},    {56, 855'770},     {110, 1'730'714}};
  for (const auto& [depth, size] : sizes) {
    const ResNetConfig config = resnet_config(depth);
    const int64_t classes = config.family == ResNetConfig::Family::kCifar ? 10 : 1000;
    EXPECT_EQ(parameter_count(*resnet({3, 32, 32, classes}, config)), size) << depth;
  }
}

TEST(Models, TheSmallStemDoesNotShrinkTheImage) {
  Runtime runtime(cpu_device());
  const auto model = resnet(
      {3, 2, 2, 10}, {ResNetConfig::Family::kImageNet, ResNetConfig::Block::kBasic, {1}, true});
  model->initialize(runtime, 1);
  EXPECT_EQ(model->state_dict().at("conv1.weight").shape(), Shape({64, 3, 3, 3}));
  // A stride or a pool would leave one pixel, and a norm does not count a batch of one value.
  model->forward(random_tensor(runtime, {1, 3, 2, 2}, 0));
  EXPECT_EQ(model->buffers().at("layer1.0.bn2.num_batches_tracked").item(), 1);
}

void expect_like_torchvision(const std::string& name, MakeModel make) {
  Runtime runtime(cpu_device());
  const auto model = make({3, 224, 224, 1000});
  model->initialize(runtime, 1);
  std::string lines;
  for (const Parameter& parameter : model->parameters()) {
    const Shape& shape = parameter.shape();
    lines += fmt::format("{} {}\n", parameter.name(), shape);
    if (shape.rank() != 4) continue;
    // He initialisation by fan-out, to within five standard errors.
    const auto count = static_cast<double>(shape.count());
    EXPECT_NEAR(mean(parameter * parameter).item() * count / shape[1] / 2, 1,
                5 * std::sqrt(2 / count))
        << parameter.name();
  }
  for (const auto& [key, buffer] : model->buffers()) {
    lines += fmt::format("{} {}\n", key, buffer.shape());
  }
  EXPECT_EQ(lines, read_file("tests/fixtures/" + name + "_names.txt", 1 << 20));
}

TEST(Models, HaveTorchvisionsNamesShapesAndInitialisation) {
  expect_like_torchvision("resnet18", resnet18);
  expect_like_torchvision("resnet50", resnet50);
}

TEST(Models, LearnABatchByHeartInBothPrecisions) {
  Runtime runtime(cpu_device());
  const Tensor images = random_tensor(runtime, {8, 1, 8, 8}, 0);
  const Tensor labels = hashed_indices(runtime, "labels", {8}, 4);
  for (const MakeModel make : {lenet300, resnet20}) {
    for (const DType precision : {DType::kFloat32, DType::kBFloat16}) {
      const auto model = make({1, 8, 8, 4});
      model->initialize(runtime, 1);
      Sgd optimizer(model->parameters(), {.learning_rate = 0.05, .momentum = 0.9});
      const Autocast autocast(runtime, precision);
      for (int step = 0; step < 30; ++step) {
        optimizer.zero_grad();
        cross_entropy(model->forward(images), labels).backward();
        optimizer.step();
      }
      EXPECT_LT(cross_entropy(model->forward(images), labels).item(), 0.05);
    }
  }
}

TEST(Models, GiveZeroGradientsForAnEmptyShard) {
  Runtime runtime(cpu_device());
  for (const MakeModel make : {lenet300, resnet20}) {
    const auto model = make({1, 8, 8, 4});
    model->initialize(runtime, 1);
    const Variable logits = model->forward(Tensor::empty(runtime, {0, 1, 8, 8}));
    cross_entropy(logits, Tensor::empty(runtime, {0}, {DType::kInt64})).backward();
    for (const Parameter& parameter : model->parameters()) {
      EXPECT_EQ(max(abs(parameter.grad())).item(), 0) << parameter.name();
    }
  }
}

// Repeats a run of make_resnet_fixtures.py.
class PyTorchRun {
 public:
  PyTorchRun(const DeviceFactory& device, DType dtype, const std::string& name, MakeModel make,
             int64_t image_size)
      : runtime_(device),
        dtype_(dtype),
        images_shape_{4, 3, image_size, image_size},
        expected_(load_fixture(runtime_, name)),
        model_(make({3, image_size, image_size, 10})) {
    model_->initialize(runtime_, 0, dtype);
    for (const Parameter& parameter : model_->parameters()) {
      parameter.value().copy_from(hashed_parameter(runtime_, parameter.name(), parameter.shape()));
    }
  }

  Variable expect_logits(int step, const std::string& key, double tolerance) {
    Variable logits = model_->forward(hashed(runtime_, batch_name(step), images_shape_, dtype_));
    EXPECT_TRUE(is_close(logits.value(), expected_.at(key), tolerance)) << key;
    return logits;
  }

  struct Tolerances {
    double outputs;
    double gradients;
    double changes;
  };

  void expect_five_steps(const Tolerances& tolerances) {
    NamedTensors start;
    for (const auto& [name, tensor] : model_->state_dict()) start[name] = tensor.clone();
    Sgd optimizer(model_->parameters(),
                  {.learning_rate = 0.002, .momentum = 0.9, .weight_decay = 0.01});
    for (int step = 0; step < 5; ++step) {
      optimizer.zero_grad();
      const Variable logits =
          expect_logits(step, fmt::format("logits{}", step), tolerances.outputs);
      const Variable loss =
          cross_entropy(logits, hashed_indices(runtime_, batch_name(step), {4}, 10));
      EXPECT_TRUE(
          is_close(loss.value(), expected_.at(fmt::format("loss{}", step)), tolerances.outputs));
      loss.backward();
      if (step == 0) expect_summaries("gradients", gradients(), tolerances.gradients);
      optimizer.step();
    }
    // The changes, because the weights themselves would be close even after no step at all.
    NamedTensors changes = model_->state_dict();
    for (auto& [name, tensor] : changes) tensor = (tensor - start.at(name)).value();
    expect_summaries("changes", changes, tolerances.changes);
    model_->eval();
    expect_logits(5, "eval_logits", tolerances.outputs);
  }

 private:
  std::string batch_name(int step) const {
    return fmt::format("batch{}.{}", static_cast<int>(expected_.at("seed").item()), step);
  }

  NamedTensors gradients() const {
    NamedTensors all;
    for (const Parameter& parameter : model_->parameters())
      all[parameter.name()] = parameter.grad();
    return all;
  }

  // Errors are relative to each tensor's own norm, or for an element, to its largest.
  void expect_summaries(const std::string& key, const NamedTensors& tensors, double tolerance) {
    const Tensor& table = expected_.at(key);
    ASSERT_EQ(table.size(0), std::ssize(tensors));
    int64_t row = 0;
    for (const auto& [name, tensor] : tensors) {
      const std::vector<double> wanted = table.select(0, row++).to_vector<double>();
      const std::vector<double> got = summarize(tensor);
      for (int column = 0; column < kSummaryColumns; ++column) {
        EXPECT_NEAR(got[column], wanted[column],
                    tolerance * wanted[column < kLargest ? kNorm : kLargest])
            << key << " of " << name << ", column " << column;
      }
    }
  }

  Runtime runtime_;
  DType dtype_;
  Shape images_shape_;
  NamedTensors expected_;
  std::unique_ptr<Module> model_;
};

// Over SSE4.1, AVX2 and AVX-512 kernels, the largest fp32 errors are 8e-6, 1.2e-5 and 5.3e-4.
// A change is the small difference of two rounded weights, and so has fewer correct digits.
constexpr PyTorchRun::Tolerances kFp32{.outputs = 3e-5, .gradients = 1e-4, .changes = 1e-3};
constexpr PyTorchRun::Tolerances kFp64{.outputs = 1e-13, .gradients = 1e-12, .changes = 1e-11};

TEST(PyTorchParity, ResNet20TrainsAlikeInFp32) {
  PyTorchRun(cpu_device({.threads = 2}), DType::kFloat32, "resnet20", resnet20, 12)
      .expect_five_steps(kFp32);
}

TEST(PyTorchParity, ResNet20TrainsAlikeInFp64) {
  PyTorchRun(reference_device(), DType::kFloat64, "resnet20", resnet20, 12)
      .expect_five_steps(kFp64);
}

TEST(PyTorchParity, ResNet18TrainsAlikeInFp32) {
  PyTorchRun(cpu_device(), DType::kFloat32, "resnet18", resnet18, 33).expect_five_steps(kFp32);
}

TEST(PyTorchParity, ResNet50GivesTheSameLogits) {
  PyTorchRun(cpu_device(), DType::kFloat32, "resnet50", resnet50, 33)
      .expect_logits(0, "logits0", kFp32.outputs);
}

}  // namespace
}  // namespace coppice::nn
