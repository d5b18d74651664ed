#include <optional>
#include <thread>

#include "tensor/backend/backend.h"
#include "tensor/captured_step.h"
#include "tensor/cuda/interop.h"
#include "tensor/reference/reference.h"
#include "tensor/storage.h"
#include "tests/tensor/cuda/on_stand_in.h"

namespace coppice::test {
namespace {

using stand_in::ScopedMachine;
using ::testing::IsEmpty;

using CudaDevice = OnStandIn;

std::string refusal_of(const CudaOptions& options = {}) {
  return input_error_of([&] { Runtime runtime(cuda_device(options)); });
}

void multiply(Runtime& runtime, DType dtype) {
  const Tensor matrix = Tensor::zeros(runtime, {1, 2, 2}, {dtype});
  runtime.launch(kernel::Matmul{matrix, matrix, matrix.empty_like(dtype)});
}

void convolve(Runtime& runtime, DType dtype) {
  const Tensor image = Tensor::zeros(runtime, {1, 1, 1, 1}, {dtype});
  runtime.launch(kernel::ConvForward{{}, image, image, image.empty_like(dtype)});
}

TEST_F(CudaDevice, APrintedTensorNamesIt) {
  Runtime runtime(cuda_device());
  EXPECT_EQ(to_string(Tensor::full(runtime, {2000}, 1.5, {DType::kBFloat16})),
            "tensor([1.5000, 1.5000, 1.5000,  ..., 1.5000, 1.5000, 1.5000], shape=[2000], "
            "dtype=bf16, device='" +
                runtime.device().name() + "')");
}

TEST_F(CudaDevice, ItsTensorsCanBeComparedWithTheHosts) {
  Runtime gpu(cuda_device());
  Runtime host(reference_device());
  EXPECT_TRUE(allclose(random_tensor(gpu, {3, 5}, 1), random_tensor(host, {3, 5}, 1)));
  EXPECT_FALSE(allclose(random_tensor(gpu, {3, 5}, 1), random_tensor(host, {3, 5}, 2)));
}

TEST_F(CudaDevice, TheSurveyDescribesEachCard) {
  const ScopedMachine machine({.device_count = 3, .compute_capability = 90});
  const CudaSurvey survey = survey_cuda();
  EXPECT_EQ(survey.driver_version, "13.0");
  EXPECT_THAT(survey.cudnn_version, ::testing::StartsWith("9."));
  EXPECT_THAT(survey.why_no_cards, IsEmpty());
  ASSERT_EQ(survey.cards.size(), 3);
  EXPECT_EQ(survey.cards[2].compute_capability, 90);
  EXPECT_EQ(survey.cards[2].memory_bytes, int64_t{4} << 30);
  EXPECT_NE(survey.cards[2].pci_bus_id, survey.cards[1].pci_bus_id);
}

TEST_F(CudaDevice, SaysThatThereIsNoDriver) {
  const ScopedMachine machine({.driver_version = 0});
  EXPECT_THAT(refusal_of(), AllOf(HasSubstr("No NVIDIA driver"), HasSubstr("--devices cpu")));
}

TEST_F(CudaDevice, SaysThatTheDriverIsOld) {
  const ScopedMachine machine({.driver_version = 11080});
  EXPECT_THAT(refusal_of(), HasSubstr("too old: it supports CUDA 11.8, and this program needs 1"));
}

TEST_F(CudaDevice, SaysThatThereIsNoCard) {
  const ScopedMachine machine({.device_count = 0});
  EXPECT_THAT(refusal_of(), HasSubstr("finds no GPU"));
}

TEST_F(CudaDevice, SaysThatThereIsNoSuchCard) {
  EXPECT_THAT(refusal_of({.ordinal = 2}), HasSubstr("there is no GPU 2: 2 are visible"));
  EXPECT_THAT(refusal_of({.ordinal = -1}), HasSubstr("there is no GPU -1"));
}

TEST_F(CudaDevice, RefusesBf16ButNotFp32OnAnOldCard) {
  const ScopedMachine machine({.compute_capability = 75});
  Runtime runtime(cuda_device());
  for (const auto compute : {multiply, convolve}) {
    EXPECT_THAT(input_error_of([&] { compute(runtime, DType::kBFloat16); }),
                AllOf(HasSubstr("bf16 needs a card of sm_80"), HasSubstr("is sm_75"),
                      HasSubstr("--precision fp32")));
    EXPECT_NO_THROW(compute(runtime, DType::kFloat32));
  }
}

TEST_F(CudaDevice, OutOfMemoryNamesTheRequestTheLimitAndTheHolders) {
  const ScopedMachine machine({.memory_bytes = 64 << 20});
  Runtime runtime(cuda_device());
  const Tensor held = Tensor::empty(runtime, {10 << 20}, {.purpose = Purpose::kParameters});
  EXPECT_THAT(error_of([&] { Tensor::empty(runtime, {8 << 20}); }),
              AllOf(HasSubstr("out of memory on GPU 0"), HasSubstr("32.0 MiB more"),
                    HasSubstr("limit is 64.0 MiB"), HasSubstr("parameters 40.0 MiB")));
  EXPECT_EQ(Tensor::full(runtime, {}, 5).item(), 5);
}

TEST_F(CudaDevice, OutOfMemoryNamesTheWorkspace) {
  const ScopedMachine machine({.memory_bytes = 7 << 20});
  Runtime runtime(cuda_device());
  EXPECT_THAT(error_of([&] { convolve(runtime, DType::kFloat32); }),
              HasSubstr("a workspace of 2.0 MiB was needed"));
}

TEST_F(CudaDevice, FailingToOpenLeavesNothingAlive) {
  const ScopedMachine machine({.memory_bytes = 1 << 20});
  EXPECT_THAT(error_of([] { Runtime runtime(cuda_device()); }), HasSubstr("nvidia-smi"));
}

TEST_F(CudaDevice, TwoCardsShareAThreadAndOneMovesToAnother) {
  Runtime first(cuda_device({.ordinal = 0}));
  Runtime second(cuda_device({.ordinal = 1}));
  const Tensor one = Tensor::full(first, {}, 1);
  const Tensor two = Tensor::full(second, {}, 2);
  multiply(first, DType::kFloat32);
  std::thread([&] { two.add_in_place(two); }).join();
  EXPECT_EQ(one.item(), 1);
  EXPECT_EQ(two.item(), 4);
  EXPECT_EQ(cuda::ordinal_of(second.device()), 1);
  EXPECT_THAT(error_of([&] { first.stream().record(second.device().make_event()); }),
              HasSubstr("an event of another device"));
}

// Leaves work queued, with every kind of handle in use.
void work_then(Runtime& runtime, const std::function<void()>& last) {
  const StagingBuffer staging(runtime, 4, Purpose::kBatches);
  const Tensor value = Tensor::zeros(runtime, {1});
  const auto event = runtime.device().make_event();
  const auto step = [&] {
    multiply(runtime, DType::kFloat32);
    convolve(runtime, DType::kFloat32);
    runtime.stream().download(staging.data(), View(value).data, 4);
    runtime.stream().record(event);
    runtime.stream(StreamRole::kCommunication).wait(event);
  };
  step();
  CapturedStep captured(runtime, step);
  captured.replay();
  last();
}

TEST_F(CudaDevice, ClosingLeavesNothingAlive) {
  for (int cycle = 0; cycle < 20; ++cycle) {
    Runtime runtime(cuda_device());
    work_then(runtime, [&] { EXPECT_GT(runtime.ledger().balance()[Resource::kHandles], 0); });
    runtime.close();
    EXPECT_EQ(to_string(runtime.ledger().balance()), "nothing");
    EXPECT_THAT(stand_in::LiveObjects(), IsEmpty());
  }
}

TEST_F(CudaDevice, AnExceptionLeavesNothingAlive) {
  Ledger ledger;
  const auto job = [&] {
    Runtime runtime(cuda_device());
    ledger = runtime.ledger();
    work_then(runtime, [] { fail("the job's own error"); });
  };
  EXPECT_EQ(error_of(job), "the job's own error");
  EXPECT_EQ(to_string(ledger.balance()), "nothing");
}

TEST_F(CudaDevice, EventsAndRecordingsMayOutliveIt) {
  Runtime runtime(cuda_device());
  const auto event = runtime.device().make_event();
  runtime.device().begin_recording();
  runtime.stream().record(event);
  runtime.stream().record(runtime.device().make_event());
  const std::unique_ptr<Recording> recording = runtime.device().end_recording();
  runtime.close();
  EXPECT_THAT(stand_in::LiveObjects(), IsEmpty());
  EXPECT_NO_THROW(event->synchronize());
  EXPECT_THAT(error_of([&] { recording->replay(); }), HasSubstr("after its device closed"));
}

TEST_F(CudaDevice, AHealthCheckEndsAWaitForAsLongAsItIsKept) {
  Runtime runtime(cuda_device());
  auto watch = cuda::watch_health(runtime.device(), [](auto) { fail("rank 1 has died"); });
  const Tensor value = Tensor::full(runtime, {}, 1);
  EXPECT_EQ(error_of([&] { runtime.synchronize(); }), "rank 1 has died");
  value.fill(2);
  EXPECT_EQ(error_of([&] { value.item(); }), "rank 1 has died");
  watch.reset();
  value.fill(3);
  EXPECT_EQ(value.item(), 3);
}

TEST_F(CudaDevice, AFailureMetWhileFreeingIsThrownByTheNextWait) {
  Runtime runtime(cuda_device());
  std::optional<StagingBuffer> staging(std::in_place, runtime, 4, Purpose::kBatches);
  const auto watch = cuda::watch_health(runtime.device(), [](auto) { fail("rank 1 has died"); });
  const Tensor value = Tensor::full(runtime, {}, 1);
  staging.reset();
  EXPECT_EQ(error_of([&] { runtime.synchronize(); }), "rank 1 has died");
}

TEST_F(CudaDevice, AWaitEndsAtItsLimit) {
  Runtime runtime(cuda_device({.wait_limit = std::chrono::milliseconds(1)}));
  // The stand-in is busy only when it is first asked, so the limit has to pass just then.
  const auto watch = cuda::watch_health(
      runtime.device(), [](auto) { std::this_thread::sleep_for(std::chrono::milliseconds(3)); });
  const Tensor value = Tensor::full(runtime, {}, 1);
  EXPECT_THAT(error_of([&] { runtime.synchronize(); }),
              HasSubstr("has not finished its work after 0.001 s"));
}

TEST_F(CudaDevice, EachRoleHasAStreamAndOtherDevicesHaveNone) {
  Runtime gpu(cuda_device());
  EXPECT_NE(cuda::native_stream(gpu.stream(StreamRole::kCopy)), cuda::native_stream(gpu.stream()));
  Runtime host(reference_device());
  EXPECT_THAT(error_of([&] { cuda::native_stream(host.stream()); }), HasSubstr("CUDA device"));
  EXPECT_THAT(error_of([&] { cuda::ordinal_of(host.device()); }), HasSubstr("CUDA device"));
}

}  // namespace
}  // namespace coppice::test
