#include <optional>

#include "tensor/backend/backend.h"
#include "tensor/captured_step.h"
#include "tensor/storage.h"
#include "tests/tensor/cuda/on_stand_in.h"

namespace coppice::test {
namespace {

using ::testing::Each;

class CudaStreams : public OnStandIn {
 protected:
  void SetUp() override { runtime_.emplace(cuda_device()); }
  void TearDown() override {
    runtime().close();
    OnStandIn::TearDown();
  }

  Runtime& runtime() { return *runtime_; }
  Stream& compute() { return runtime().stream(); }
  Stream& side() { return runtime().stream(StreamRole::kCommunication); }
  std::shared_ptr<Event> make_event() { return runtime().device().make_event(); }

  Tensor number(double value) {
    Tensor tensor = Tensor::full(runtime(), {}, value);
    runtime().synchronize();
    return tensor;
  }

  static void double_on(Stream& stream, const Tensor& x) {
    stream.launch(kernel::Binary{kernel::BinaryOp::kAdd, x, x, x});
  }

 private:
  std::optional<Runtime> runtime_;
};

TEST_F(CudaStreams, OnlyAnEventOrdersAnUploadBeforeCompute) {
  for (const bool waits : {true, false}) {
    const Tensor x = number(1);
    const StagingBuffer staging(runtime(), sizeof(float), Purpose::kBatches);
    *reinterpret_cast<float*>(staging.data()) = 10;
    Stream& copy = runtime().stream(StreamRole::kCopy);
    const auto uploaded = make_event();
    copy.upload(View(x).data, staging.data(), sizeof(float));
    copy.record(uploaded);
    if (waits) compute().wait(uploaded);
    double_on(compute(), x);
    EXPECT_EQ(x.item(), waits ? 20 : 2);
  }
}

TEST_F(CudaStreams, ADownloadArrivesByTheTimeItsEventIsReached) {
  const Tensor x = number(3);
  const StagingBuffer staging(runtime(), sizeof(float), Purpose::kBatches);
  auto& host = *reinterpret_cast<float*>(staging.data());
  host = 0;
  const auto arrived = make_event();
  arrived->synchronize();  // One that was never recorded has been reached.
  compute().download(&host, View(x).data, sizeof host);
  compute().record(arrived);
  EXPECT_EQ(host, 0);
  arrived->synchronize();
  EXPECT_EQ(host, 3);
}

TEST_F(CudaStreams, EventsOfACapturedStepStillWorkEagerly) {
  const Tensor x = number(0);
  const Tensor one = number(1);
  const auto fork = make_event();
  const auto join = make_event();
  const auto step = [&] {
    x.add_in_place(one);
    compute().record(fork);
    side().wait(fork);
    double_on(side(), x);
    side().record(join);
    compute().wait(join);
  };
  CapturedStep captured(runtime(), step);
  join->synchronize();
  side().wait(fork);
  EXPECT_EQ(x.item(), 0);
  captured.replay();
  step();
  captured.replay();
  EXPECT_EQ(x.item(), 14);
}

TEST_F(CudaStreams, AReplayWaitsForTheEventsThatItsStepWaitedFor) {
  const Tensor x = number(1);
  const auto filled = make_event();
  double_on(side(), x);
  side().record(filled);
  CapturedStep captured(runtime(), [&] {
    compute().wait(filled);
    double_on(compute(), x);
  });
  side().launch(kernel::Fill{5, x});
  side().record(filled);
  captured.replay();
  EXPECT_EQ(x.item(), 10);
}

TEST_F(CudaStreams, AReplayRecordsTheEventsThatItsStepRecorded) {
  const Tensor x = number(1);
  const Tensor seen = number(0);
  const auto doubled = make_event();
  CapturedStep captured(runtime(), [&] {
    double_on(compute(), x);
    compute().record(doubled);
  });
  captured.replay();
  side().wait(doubled);
  side().launch(kernel::Copy{x, seen});
  side().synchronize();
  EXPECT_EQ(seen.item(), 2);
}

TEST_F(CudaStreams, AReplayKeepsItsPlaceOnASideStreamThatNeverJoined) {
  const Tensor x = number(1);
  const Tensor seen = number(0);
  const auto fork = make_event();
  CapturedStep captured(runtime(), [&] {
    compute().record(fork);
    side().wait(fork);
    double_on(side(), x);
  });
  side().launch(kernel::Fill{5, x});
  captured.replay();
  side().launch(kernel::Copy{x, seen});
  side().synchronize();
  EXPECT_EQ(seen.item(), 10);
}

TEST_F(CudaStreams, AGraphKeepsItsWorkspaceWhenALargerOneIsNeeded) {
  const Tensor terms = Tensor::full(runtime(), {1, 10000, 1}, 1);
  const Tensor total = Tensor::zeros(runtime(), {1, 1});
  CapturedStep captured(runtime(),
                        [&] { runtime().launch(kernel::Sum{.input = terms, .output = total}); });
  // The bf16 gradient of these weights passes through a workspace of 4 MiB.
  const Tensor pixel = Tensor::full(runtime(), {1, 1100, 1, 1}, 1, {DType::kBFloat16});
  const Tensor grad = Tensor::empty(runtime(), {1100, 1100, 1, 1});
  runtime().launch(kernel::ConvBackwardWeight{{}, pixel, pixel, grad});
  captured.replay();
  EXPECT_EQ(total.item(), 10000);
  EXPECT_THAT(grad.select(0, 1099).to_vector<float>(), Each(1));
}

TEST_F(CudaStreams, AStepThatCannotBeCapturedIsRefusedAndDoesNoHarm) {
  const Tensor x = number(1);
  const auto event = make_event();
  float pageable = 0;
  const std::vector<std::pair<std::function<void()>, std::string>> mistakes = {
      {[&] { x.item(); }, "reads a value back"},
      {[&] { event->synchronize(); }, "waits for the device"},
      {[&] { side().synchronize(); }, "waits for the device"},
      {[&] { compute().upload(View(x).data, &pageable, 4); }, "not a StagingBuffer"}};
  for (const auto& mistake : mistakes) {
    const auto step = [&] {
      double_on(compute(), x);
      compute().record(event);
      side().wait(event);
      double_on(side(), x);
      mistake.first();
    };
    EXPECT_THAT(error_of([&] { CapturedStep(runtime(), step); }),
                AllOf(HasSubstr("cannot capture a step that"), HasSubstr(mistake.second)));
    EXPECT_EQ(x.item(), 1);
  }
}

TEST_F(CudaStreams, WhatIsDestroyedDuringACaptureIsFreed) {
  const Tensor x = number(1);
  const auto step = [&] { double_on(compute(), x); };
  std::optional<StagingBuffer> staging(std::in_place, runtime(), 4, Purpose::kBatches);
  CapturedStep old(runtime(), step);
  CapturedStep captured(runtime(), [&] {
    staging.reset();
    old.close();
    step();
  });
  captured.replay();
  EXPECT_EQ(x.item(), 2);
}

}  // namespace
}  // namespace coppice::test
