#include <optional>

#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "nn/models/models.h"
#include "nn/optim/optimizer.h"
#include "tensor/captured_step.h"
#include "tensor/reference/reference.h"
#include "tests/tensor/cuda/on_stand_in.h"

namespace coppice::test {
namespace {

constexpr int kSteps = 3;

std::unique_ptr<nn::Module> small_resnet(Runtime& runtime) {
  using Config = nn::ResNetConfig;
  auto model = nn::resnet({.channels = 3, .height = 6, .width = 6, .classes = 5},
                          {Config::Family::kCifar, Config::Block::kBasic, {1, 1}});
  model->initialize(runtime, 0);
  return model;
}

class Training {
 public:
  Training(const DeviceFactory& device, DType precision) : runtime(device), precision_(precision) {}

  void step() {
    const Autocast autocast(runtime, precision_);
    cross_entropy((*model_)(images_), labels_).backward();
    optimizer_.step();
    optimizer_.zero_grad();
  }

  // What changes between steps, in place.
  void prepare(int step) {
    images_.copy_from(random_tensor(runtime, images_.shape(), step));
    optimizer_.set_learning_rate(0.1 / (step + 1));
    const nn::Parameter stem = model_->parameters().front();
    const Tensor mask = Tensor::full(runtime, stem.value().shape(), 1, {DType::kBool});
    mask.slice(0, 0, step).fill(0);
    stem.set_mask(mask);
  }

  // Evaluates between steps, as a run does, and with another batch size.
  void run(bool captures) {
    std::optional<CapturedStep> captured;
    for (int i = 0; i < kSteps; ++i) {
      prepare(i);
      if (captures && i == 1) captured.emplace(runtime, [this] { step(); });
      captured ? captured->replay() : step();
      const NoGrad no_grad(runtime);
      model_->eval();
      (*model_)(images_.slice(0, 0, 1));
      model_->train();
    }
  }

  std::vector<float> state() const {
    std::vector<float> all;
    for (const auto& [name, tensor] : model_->state_dict()) {
      for (const float value : tensor.to_vector<float>()) all.push_back(value);
    }
    return all;
  }

  Runtime runtime;

 private:
  DType precision_;
  std::unique_ptr<nn::Module> model_ = small_resnet(runtime);
  nn::Sgd optimizer_{model_->parameters(), {.momentum = 0.9, .weight_decay = 1e-4}};
  Tensor images_ = Tensor::zeros(runtime, {4, 3, 6, 6}, {.layout = Layout::kChannelsLast});
  Tensor labels_ = Tensor::from<int64_t>(runtime, {4}, {0, 3, 4, 1});
};

std::vector<float> trained(const DeviceFactory& device, DType precision, bool captures) {
  Training training(device, precision);
  training.run(captures);
  return training.state();
}

using CudaTraining = OnStandIn;

TEST_F(CudaTraining, FollowsTheReferenceToRounding) {
  EXPECT_THAT(trained(cuda_device(), DType::kFloat32, false),
              ::testing::Pointwise(::testing::FloatNear(1e-5),
                                   trained(reference_device(), DType::kFloat32, false)));
}

TEST_F(CudaTraining, ReplaysGiveTheEagerBitsUnderAnySchedule) {
  for (const DType precision : {DType::kFloat32, DType::kBFloat16}) {
    const std::vector<float> eager = trained(cuda_device(), precision, false);
    const stand_in::ScopedMachine machine({.schedule = stand_in::Schedule::kRunAhead});
    const int64_t before = stand_in::ReadCounters().graph_launches;
    EXPECT_EQ(trained(cuda_device(), precision, true), eager) << to_string(precision);
    EXPECT_EQ(stand_in::ReadCounters().graph_launches - before, kSteps - 1);
  }
}

TEST_F(CudaTraining, ASteadyStepNeitherWaitsNorAllocates) {
  Training training(cuda_device(), DType::kBFloat16);
  training.prepare(1);
  training.step();
  const stand_in::Counters before = stand_in::ReadCounters();
  const Balance held = training.runtime.ledger().balance();
  training.step();
  const stand_in::Counters after = stand_in::ReadCounters();
  EXPECT_EQ(after.host_synchronizations, before.host_synchronizations);
  EXPECT_EQ(after.polled_waits, before.polled_waits);
  EXPECT_EQ(after.device_allocations, before.device_allocations);
  EXPECT_EQ(after.pinned_allocations, before.pinned_allocations);
  EXPECT_GT(after.kernel_launches, before.kernel_launches);
  EXPECT_EQ(training.runtime.ledger().balance(), held);
}

}  // namespace
}  // namespace coppice::test
