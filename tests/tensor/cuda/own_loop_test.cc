// What a loop of one's own relies on, on the CUDA back end.

#include <cstdlib>

#include "autograd/ops/ops.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "tensor/captured_step.h"
#include "tensor/reference/reference.h"
#include "tests/autograd/exact_numbers.h"
#include "tests/tensor/cuda/on_stand_in.h"

namespace coppice::test {
namespace {

using CudaOwnLoop = OnStandIn;

TEST_F(CudaOwnLoop, OpsLoseNoDigitOfInt64OrFp64) {
  Runtime runtime(cuda_device());
  expect_exact_numbers(runtime);
}

TEST_F(CudaOwnLoop, EachReplayDropsWhatAnEagerStepWouldOnTheReference) {
  const auto dropped = [](const DeviceFactory& device, bool captures) {
    Runtime runtime(device);
    nn::Dropout model;
    model.initialize(runtime, 1);
    const Tensor ones = Tensor::full(runtime, {2, 32}, 1);
    const Tensor output = ones.clone();
    const auto step = [&] { output.copy_from(model(ones).value()); };
    std::optional<CapturedStep> captured;
    if (captures) captured.emplace(runtime, step);
    std::vector<std::vector<float>> all;
    for (int i = 0; i < 2; ++i) {
      captures ? captured->replay() : step();
      all.push_back(output.to_vector<float>());
    }
    EXPECT_NE(all[0], all[1]);
    return all;
  };
  EXPECT_EQ(dropped(cuda_device(), true), dropped(reference_device(), false));
}

TEST_F(CudaOwnLoop, AGraphKeepsPrunedWeightsOutOrIsRefused) {
  Runtime runtime(cuda_device());
  nn::Linear model(2, 1, {.bias = false});
  model.initialize(runtime, 1);
  nn::Sgd sgd(model.parameters(), {.learning_rate = 1});
  const Tensor x = Tensor::full(runtime, {1, 2}, 1);
  const Tensor output = Tensor::zeros(runtime, {1, 1});
  const auto step = [&] {
    sgd.zero_grad();
    const Variable y = model(x);
    output.copy_from(y.value());
    y.backward();
    sgd.step();
  };
  step();
  CapturedStep early(runtime, step);
  model.weight().set_mask(Tensor::from<float>(runtime, {1, 2}, {1, 0}).to(DType::kBool));
  EXPECT_THAT(error_of([&] { early.replay(); }), HasSubstr("had no mask"));

  CapturedStep late(runtime, step);
  model.weight().value().fill(5);
  late.replay();
  EXPECT_EQ(output.item(), 5);
  EXPECT_THAT(model.weight().grad().to_vector<float>(), ElementsAre(1, 0));
  EXPECT_THAT(model.weight().value().to_vector<float>(), ElementsAre(4, 0));
}

TEST_F(CudaOwnLoop, AnOverrideThatContradictsTheTf32OptionIsRefused) {
  const auto refusal = [](const char* value, bool allow_tf32) {
    setenv("NVIDIA_TF32_OVERRIDE", value, 1);
    const std::string error =
        input_error_of([&] { Runtime(cuda_device({.allow_tf32 = allow_tf32})); });
    unsetenv("NVIDIA_TF32_OVERRIDE");
    return error;
  };
  EXPECT_THAT(refusal("1", false), HasSubstr("NVIDIA_TF32_OVERRIDE=1 may round"));
  EXPECT_THAT(refusal("0", true), HasSubstr("NVIDIA_TF32_OVERRIDE=0 turns off"));
  EXPECT_EQ(refusal("0", false), "(no error)");
  EXPECT_EQ(refusal("1", true), "(no error)");
}

}  // namespace
}  // namespace coppice::test
