#include "nn/models/models.h"

#include <cmath>

#include "autograd/ops/ops.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;

// The same as in make_vit_fixtures.py.
constexpr ModelSpec kImages{3, 8, 8, 5};
constexpr VitConfig kSmall{.patch = 4, .blocks = 2, .heads = 2, .width = 6, .mlp_width = 12};

std::unique_ptr<Module> hashed_vit(Runtime& runtime, const ModelSpec& spec, const VitConfig& config,
                                   DType dtype = DType::kFloat32) {
  auto model = vit(spec, config);
  model->initialize(runtime, 0, dtype);
  for (const Parameter& parameter : model->parameters()) {
    parameter.value().copy_from(hashed_parameter(runtime, parameter.name(), parameter.shape()));
  }
  return model;
}

// The gradients, and the logits.
NamedTensors differentiate(Runtime& runtime, Module& model, const Shape& images, DType dtype) {
  const Variable logits = model(hashed(runtime, "images", images, dtype));
  cross_entropy(logits, hashed_indices(runtime, "labels", {images[0]}, 5)).backward();
  NamedTensors results{{"logits", logits.value()}};
  for (const Parameter& parameter : model.parameters())
    results[parameter.name()] = parameter.grad();
  return results;
}

void expect_like_torchvision(const DeviceFactory& device, DType dtype, DType precision,
                             double tolerance) {
  Runtime runtime(device);
  const Autocast autocast(runtime, precision);
  const NamedTensors results =
      differentiate(runtime, *hashed_vit(runtime, kImages, kSmall, dtype), {3, 3, 8, 8}, dtype);
  NamedTensors expected = load_fixture(runtime, "vit");
  expected.erase("first_sizes");
  ASSERT_EQ(results.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    EXPECT_TRUE(is_close(results.at(name), tensor, tolerance)) << name;
  }
}

TEST(Vit, HasTorchvisionsNamesLogitsAndGradients) {
  expect_like_torchvision(reference_device(), DType::kFloat64, DType::kFloat32, 1e-13);
  expect_like_torchvision(cpu_device(), DType::kFloat32, DType::kFloat32, 1e-5);
  expect_like_torchvision(cpu_device(), DType::kFloat32, DType::kBFloat16, 0x1p-4);
}

TEST(Vit, HasThePublishedSizes) {
  const auto size_of = [](auto make) {
    int64_t count = 0;
    for (const Parameter& parameter : make({3, 224, 224, 1000})->parameters()) {
      count += parameter.shape().count();
    }
    return count;
  };
  EXPECT_EQ(size_of(vit_ti_16), 5'717'416);
  EXPECT_EQ(size_of(vit_s_16), 22'050'664);
  EXPECT_EQ(size_of(vit_b_16), 86'567'656);
  EXPECT_EQ(size_of(vit_b_32), 88'224'232);
  EXPECT_EQ(size_of(vit_l_16), 304'326'632);
}

TEST(Vit, StartsAsTorchvisionsDoes) {
  Runtime runtime(cpu_device());
  const auto model = vit({3, 32, 32, 10}, {4, 1, 4, 128, 256});
  model->initialize(runtime, 1);
  const std::vector<double> sizes =
      load_fixture(runtime, "vit").at("first_sizes").to_vector<double>();
  ASSERT_EQ(sizes.size(), 2 * model->parameters().size());
  auto expected = sizes.begin();
  for (const Parameter& parameter : model->parameters()) {
    const double size = *expected++;
    const double largest = *expected++;
    // Five standard errors. The largest tells a uniform distribution from a normal one.
    EXPECT_NEAR(std::sqrt(mean(parameter * parameter).item()), size,
                5 * size / std::sqrt(parameter.shape().count()))
        << parameter.name();
    EXPECT_NEAR(max(abs(parameter)).item(), largest, 0.4 * largest) << parameter.name();
  }
  EXPECT_EQ(density_of(*model).total, 128 * (48 + 3 * 128 + 128 + 2 * 256 + 10));
}

TEST(Vit, LoadsWeightsUnderTheNamesOfTimmAndOfTransformers) {
  Runtime runtime(cpu_device());
  for (const std::string name : {"vit_timm", "vit_transformers"}) {
    NamedTensors stored = load_fixture(runtime, name);
    const Tensor logits = stored.extract("logits").mapped();
    const auto model = hashed_vit(runtime, kImages, kSmall);
    load_weights(*model, with_torchvision_names(lazily(stored), name), name);
    const Tensor images = hashed(runtime, "images", {3, 3, 8, 8}, DType::kFloat32);
    EXPECT_TRUE(is_close((*model)(images).value(), logits, 1e-5)) << name;
  }
}

TEST(Vit, RenamesTorchvisionsOldMlpAndNothingElse) {
  const std::string block = "encoder.layers.encoder_layer_0.mlp.";
  EXPECT_THAT(
      with_torchvision_names({{block + "linear_1.weight", {}}, {block + "linear_2.bias", {}}}, ""),
      ElementsAre(::testing::Key(block + "0.weight"), ::testing::Key(block + "3.bias")));
  EXPECT_THAT(with_torchvision_names({{"blocks.0.norm.weight", {}}}, ""),
              ElementsAre(::testing::Key("blocks.0.norm.weight")));
}

TEST(Vit, RefusesWhatDoesNotFit) {
  Runtime runtime(cpu_device());
  EXPECT_THAT(input_error_of([] { vit_b_16({1, 28, 28, 10}); }),
              AllOf(HasSubstr("28 x 28"), HasSubstr("vit_mini_4")));
  const auto model = hashed_vit(runtime, kImages, kSmall);
  EXPECT_THAT(error_of([&] { (*model)(Tensor::zeros(runtime, {1, 3, 12, 8})); }),
              HasSubstr("takes images [N, 3, 8, 8]"));
  NamedTensors stored = load_fixture(runtime, "vit_transformers");
  stored["vit.encoder.layer.0.attention.attention.key.bias"] = Tensor::zeros(runtime, {2});
  EXPECT_THAT(input_error_of([&] { with_torchvision_names(lazily(stored), "f"); }),
              HasSubstr("cannot be joined"));
}

TEST(Vit, GivesTheSameBitsOnAnyNumberOfThreads) {
  const auto bits = [](int threads, DType precision) {
    Runtime runtime(cpu_device({.threads = threads}));
    const Autocast autocast(runtime, precision);
    const auto model = hashed_vit(runtime, {3, 28, 28, 5}, {4, 1, 4, 64, 80});
    return encode_safetensors(differentiate(runtime, *model, {23, 3, 28, 28}, DType::kFloat32));
  };
  for (const DType precision : {DType::kFloat32, DType::kBFloat16}) {
    EXPECT_TRUE(bits(1, precision) == bits(3, precision));
  }
}

// Each sample has a million scores, so these take two turns.
TEST(Attention, KeepsNoScoresAndTakesSamplesInTurns) {
  Runtime runtime(cpu_device());
  const Variable packed = Variable::leaf(random_tensor(runtime, {5, 1024, 6}, 0));
  const Tensor seed = random_tensor(runtime, {5, 1024, 2}, 1);
  const int64_t before = runtime.ledger().balance()[Purpose::kActivations];
  // As in a model, only attention holds its input.
  const Variable output = self_attention(packed * 1, 1);
  EXPECT_EQ(runtime.ledger().balance()[Purpose::kActivations] - before,
            packed.value().bytes() + output.value().bytes());
  output.backward(seed);

  const Variable same = Variable::leaf(packed.value());
  const auto part = [&](int64_t i) { return slice(same, 2, 2 * i, 2 * i + 2); };
  const Variable plain =
      matmul(softmax(matmul(part(0), transpose(part(1), 1, 2)) / std::sqrt(2.0)), part(2));
  plain.backward(seed);
  EXPECT_TRUE(is_close(output.value(), plain.value(), 1e-5));
  EXPECT_TRUE(is_close(packed.grad(), same.grad(), 1e-5));
}

}  // namespace
}  // namespace coppice::nn
