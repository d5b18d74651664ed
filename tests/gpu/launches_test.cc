// What a step puts on a GPU's streams, and that the ways to put less there keep its results.

#include "apps/tasks/classification.h"
#include "apps/train/learner.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "nn/layers.h"
#include "tensor/backend/backend.h"
#include "tensor/reference/reference.h"
#include "tests/gpu/gpu_ranks.h"
#include "tests/tensor/cuda/on_stand_in.h"

namespace coppice::test {
namespace {

using Launches = OnStandIn;

LaunchCounts counts_of(Runtime& runtime, const std::function<void()>& work) {
  const LaunchCounts before = launch_counts_of(runtime.device()).value();
  work();
  const LaunchCounts after = launch_counts_of(runtime.device()).value();
  return {after.launches - before.launches, after.kernel_bytes - before.kernel_bytes};
}

TEST_F(Launches, CountEachPassOverAnOperandAndEachReplay) {
  Runtime runtime(cuda_device());
  const Tensor x = Tensor::zeros(runtime, {10, 8});
  const Tensor row = Tensor::zeros(runtime, {8}, {DType::kBFloat16});
  const auto add = [&] { x.add_in_place(row); };
  const auto expect = [&](int64_t adds, const std::function<void()>& work) {
    const LaunchCounts counts = counts_of(runtime, work);
    EXPECT_EQ(counts.launches, adds);
    EXPECT_EQ(counts.kernel_bytes, adds * (320 + 16 + 320));
  };
  expect(1, add);
  std::optional<CapturedStep> step;
  expect(0, [&] { step.emplace(runtime, add); });
  expect(2, [&] {
    step->replay();
    step->replay();
  });
}

// The trainer's third step in bf16. The stand-in's own count must agree with the device's.
LaunchCounts step_of(dist::ProcessGroup& group, std::unique_ptr<nn::Module> model,
                     const nn::ModelSpec& spec, int64_t batch_size) {
  app::Options options;
  options.batch_size = batch_size;
  options.lr = 0.05;
  options.precision = app::Precision::kBf16;
  app::Console console(-1);
  const app::Rank rank{options, group.runtime(), group, console};
  model->initialize(rank.runtime, 1);
  const Extensions none;
  const app::Workload task = app::classifier(options, spec, none);
  app::Learner learner(rank, std::move(model), task);
  const data::Batch batch = app::random_images(rank, spec);
  const auto step = [&] { learner.step(batch, 0.05, RandomKey(0)); };
  step();
  step();
  const auto calls = [] {
    const stand_in::Counters counters = stand_in::ReadCounters();
    return counters.kernel_launches + counters.gemms + counters.convolutions;
  };
  const int64_t before = calls();
  const LaunchCounts counts = counts_of(rank.runtime, step);
  EXPECT_EQ(counts.launches, calls() - before);
  return counts;
}

TEST(StepLaunches, StayWithinTheirTargetsAtRealSizes) {
  run_in_processes(1, [](const dist::Membership& membership) {
    const stand_in::ScopedMachine machine(
        {.memory_bytes = size_t{80} << 30, .skips_arithmetic = true});
    Runtime runtime(cuda_device());
    dist::ProcessGroup group(runtime, membership);
    constexpr nn::ModelSpec kCifar{.channels = 3, .height = 32, .width = 32, .classes = 10};
    constexpr nn::ModelSpec kImageNet{.channels = 3, .height = 224, .width = 224, .classes = 1000};
    EXPECT_LE(step_of(group, nn::resnet20(kCifar), kCifar, 128).launches, 200);
    const LaunchCounts resnet50 = step_of(group, nn::resnet50(kImageNet), kImageNet, 256);
    EXPECT_LE(resnet50.launches, 500);
    EXPECT_LE(resnet50.kernel_bytes, 57e9);
    const LaunchCounts vit = step_of(group, nn::vit_b_16(kImageNet), kImageNet, 256);
    EXPECT_LT(vit.launches, 800);
    EXPECT_LE(vit.kernel_bytes, 170e9);
    group.close();
  });
}

TEST_F(Launches, ABiasIsAddedInBf16) {
  Runtime runtime(cuda_device());
  const Tensor x = Tensor::full(runtime, {16, 8}, 2, {DType::kBFloat16});
  const Tensor weight = Tensor::full(runtime, {24, 8}, 0.5, {DType::kBFloat16});
  const Tensor bias = Tensor::full(runtime, {24}, 3);
  Variable y;
  const LaunchCounts counts = counts_of(runtime, [&] { y = linear(x, weight, bias); });
  EXPECT_EQ(counts.launches, 2);
  EXPECT_EQ(counts.kernel_bytes, 2 * y.value().bytes() + bias.bytes());
  EXPECT_THAT(y.value().to_vector<float>(), ::testing::Each(11));
}

TEST_F(Launches, AWeightThatChangesWithinTheForwardPassIsRoundedAgain) {
  class Twice : public nn::Module {
   public:
    Variable forward(const Variable& x) override {
      const Variable first = linear(x, weight_);
      weight_.value().fill(3);
      return first + linear(x, weight_);
    }

   private:
    nn::Parameter weight_ =
        add_parameter("weight", {{1, 1}, nn::Initializer::constant(2), nn::Prunable::kYes});
  };
  Runtime runtime(cuda_device());
  Twice model;
  model.initialize(runtime, 0);
  const Autocast autocast(runtime, DType::kBFloat16);
  EXPECT_EQ(model(Tensor::full(runtime, {1, 1}, 10)).value().item(), 50);
}

using Function = std::function<Variable(const std::vector<Variable>&)>;

// The result and every input's gradient must be the reference's, to `error` of their length.
void expect_references_gradients(const std::vector<Shape>& shapes, DType dtype, double error,
                                 const Function& function) {
  const auto results_on = [&](const DeviceFactory& device) {
    Runtime runtime(device);
    std::vector<Variable> inputs;
    for (const Shape& shape : shapes) {
      const Tensor values = random_tensor(runtime, shape, static_cast<int>(inputs.size()));
      inputs.push_back(Variable::leaf(shape.rank() == 1 ? values : values.to(dtype)));
    }
    const Variable output = function(inputs);
    output.backward(random_tensor(runtime, output.shape(), 9));
    std::vector<std::vector<double>> results = {output.value().to_vector<double>()};
    for (const Variable& input : inputs) results.push_back(input.grad().to_vector<double>());
    return results;
  };
  const auto expected = results_on(reference_device());
  const auto actual = results_on(cuda_device());
  for (size_t i = 0; i < expected.size(); ++i) {
    double squared_gap = 0;
    double squared_length = 0;
    for (size_t j = 0; j < expected[i].size(); ++j) {
      squared_gap += std::pow(actual[i].at(j) - expected[i][j], 2);
      squared_length += std::pow(expected[i][j], 2);
    }
    EXPECT_LT(squared_gap, error * error * squared_length) << to_string(dtype) << ", result " << i;
  }
}

// bf16's bound is two roundings.
constexpr std::pair<DType, double> kErrors[] = {{DType::kFloat32, 1e-5},
                                                {DType::kBFloat16, 0x1p-7}};

TEST_F(Launches, PaddedAttentionHasTheReferencesGradients) {
  for (const auto& [dtype, error] : kErrors) {
    expect_references_gradients({{2, 11, 24}}, dtype, error,
                                [](const auto& x) { return self_attention(x[0], 2); });
    expect_references_gradients(
        {{2, 2, 3, 4}, {2, 2, 5, 4}, {2, 2, 5, 6}, {3, 5}}, dtype, error,
        [](const auto& x) { return attention(x[0], x[1], x[2], {.mask = x[3]}); });
    expect_references_gradients({{2, 5, 12}}, dtype, error, [](const auto& x) {
      return self_attention(x[0], 2, {.is_causal = true});
    });
  }
}

TEST_F(Launches, NormsThatSaveNoResultHaveTheReferencesGradients) {
  for (const auto& [dtype, error] : kErrors) {
    for (const int64_t channels : {16, 12}) {  // Only the first has gates.
      const Shape images{3, channels, 4, 5};
      const std::vector<Shape> shapes = {images, {channels}, {channels}, images};
      const auto norm = [](const std::vector<Variable>& x, const NormFusion& fusion) {
        return batch_norm(x[0], x[1], x[2], {}, {}, {.fusion = fusion});
      };
      expect_references_gradients(shapes, dtype, error, [&](const auto& x) {
        return norm(x, {.residual = x[3], .relu = true});
      });
      expect_references_gradients(shapes, dtype, error,
                                  [&](const auto& x) { return norm(x, {.relu = true}) * x[3]; });
      expect_references_gradients(
          shapes, dtype, error, [&](const auto& x) { return norm(x, {.hardswish = true}) * x[3]; });
    }
  }
}

// 1,024 chunks, so that both levels of the tree of sums are full. The second launch finds the
// counters as the first has left them.
TEST_F(Launches, OneSumsAllChunksOfItsColumns) {
  constexpr int64_t kRows = 1024 * 64;
  constexpr int64_t kColumns = 68;
  Runtime runtime(cuda_device());
  std::vector<float> values(kRows * kColumns);
  std::vector<float> expected(kColumns);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    expected[i % kColumns] += values[i] = static_cast<float>(i % 251);
  const Tensor input = Tensor::from(runtime, {1, kRows, kColumns}, values);
  for (const int64_t launches : {2, 1}) {  // The first zeroes the counters.
    const Tensor sums = Tensor::full(runtime, {1, kColumns}, -1);
    EXPECT_EQ(
        counts_of(runtime, [&] { runtime.launch(kernel::Sum{.input = input, .output = sums}); })
            .launches,
        launches);
    EXPECT_EQ(sums.to_vector<float>(), expected);
  }
}

}  // namespace
}  // namespace coppice::test
