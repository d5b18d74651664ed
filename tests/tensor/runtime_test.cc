#include "tensor/runtime.h"

#include <unistd.h>

#include <chrono>
#include <future>
#include <memory>
#include <thread>

#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/captured_step.h"
#include "tensor/reference/reference.h"
#include "tensor/storage.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

// A joined thread lingers in /proc for a moment.
int threads_once_down_to(int wanted) {
  for (int tries = 0; tries < 5000 && proc_entries("task") > wanted; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return proc_entries("task");
}

TEST(Runtime, TheLedgerAgreesWithProcAndEndsAtZero) {
  // A sanitizer starts a thread of its own along with the program's first.
  pid_t warm_up = 0;
  std::thread([&] { warm_up = gettid(); }).join();
  while (::access(fmt::format("/proc/self/task/{}", warm_up).c_str(), F_OK) == 0) {
    std::this_thread::yield();
  }
  const int threads = proc_entries("task");
  const int descriptors = proc_entries("fd");

  Runtime runtime(reference_device());
  {
    const Tensor masks = Tensor::zeros(runtime, {100}, {DType::kBool, {}, Purpose::kMasks});
    const StagingBuffer staging(runtime, 64, Purpose::kBatches);
    runtime.stream(StreamRole::kCommunication);
    const Balance balance = runtime.ledger().balance();
    EXPECT_EQ(balance[Purpose::kMasks], 100);
    EXPECT_EQ(balance[Purpose::kBatches], 64);
    EXPECT_EQ(balance[Resource::kThreads], 1);
    EXPECT_EQ(balance[Resource::kThreads], proc_entries("task") - threads);
    EXPECT_EQ(balance[Resource::kDescriptors], proc_entries("fd") - descriptors);
  }
  runtime.close();
  runtime.close();
  EXPECT_EQ(to_string(runtime.ledger().balance()), "nothing");
  EXPECT_EQ(threads_once_down_to(threads), threads);
  EXPECT_EQ(proc_entries("fd"), descriptors);
}

TEST(Runtime, ATensorThatOutlivesItIsANamedError) {
  auto runtime = std::make_unique<Runtime>(reference_device());
  const Tensor late = Tensor::zeros(*runtime, {4}, {.purpose = Purpose::kGradients});
  EXPECT_THAT(error_of([&] { runtime->close(); }), HasSubstr("still alive: gradients 16 bytes"));
  EXPECT_EQ(error_of([&] { runtime->close(); }), "(no error)");
  EXPECT_THAT(error_of([&] { Tensor::zeros(*runtime, {1}); }), HasSubstr("Runtime closed"));
  runtime.reset();
  EXPECT_THAT(error_of([&] { late.fill(1); }), HasSubstr("a tensor was used after its Runtime"));
}

TEST(Runtime, KeepsOneStateOfEachTypeUntilItCloses) {
  Runtime runtime(reference_device());
  runtime.state<Tensor>() = Tensor::full(runtime, {}, 7);
  EXPECT_EQ(runtime.state<int>(), 0);
  EXPECT_EQ(runtime.state<Tensor>().item(), 7);
  EXPECT_EQ(error_of([&] { runtime.close(); }), "(no error)");
}

class Communication : public ::testing::Test {
 protected:
  // Holds the stream back until the promise is kept, or dropped.
  std::promise<void> hold() {
    std::promise<void> gate;
    stream.submit([opened = gate.get_future().share()](Backend&) { opened.wait(); });
    return gate;
  }
  void log(int value) {
    stream.submit([this, value](Backend&) { done.push_back(value); });
  }

  std::vector<int> done;
  Runtime runtime{reference_device()};
  Stream& stream = runtime.stream(StreamRole::kCommunication);
};

TEST_F(Communication, RunsInOrderWhileComputeGoesOn) {
  std::promise<void> gate = hold();
  for (const int value : {1, 2, 3}) log(value);
  EXPECT_EQ(Tensor::full(runtime, {}, 5).item(), 5);
  EXPECT_TRUE(done.empty());
  gate.set_value();
  runtime.synchronize();
  EXPECT_THAT(done, ElementsAre(1, 2, 3));
}

TEST_F(Communication, AWaitCoversTheWorkBeforeItsEventAndNoMore) {
  const auto event = runtime.device().make_event();
  std::promise<void> first = hold();
  event->synchronize();  // Never recorded, so reached.
  log(1);
  stream.record(event);
  std::promise<void> second = hold();
  log(2);
  first.set_value();
  runtime.stream().wait(event);
  EXPECT_THAT(done, ElementsAre(1));
  stream.record(event);
  second.set_value();
  event->synchronize();
  EXPECT_THAT(done, ElementsAre(1, 2));
}

TEST_F(Communication, AFailureSkipsWhatIsQueuedAndIsReportedOnce) {
  stream.submit([](Backend&) { fail("rank 1 is gone"); });
  log(1);
  EXPECT_EQ(error_of([&] { runtime.synchronize(); }), "rank 1 is gone");
  log(2);
  runtime.synchronize();
  EXPECT_THAT(done, ElementsAre(2));
}

TEST_F(Communication, CloseReportsAFailureThatNobodyWaitedFor) {
  log(1);
  stream.submit([](Backend&) { fail("rank 1 is gone"); });
  EXPECT_EQ(error_of([&] { runtime.close(); }), "rank 1 is gone");
  EXPECT_THAT(done, ElementsAre(1));
  EXPECT_TRUE(runtime.ledger().balance().is_zero());
}

class Capture : public ::testing::Test {
 protected:
  // total += total + input, by way of a temporary.
  static void step(const Tensor& total, const Tensor& input) {
    const Tensor temporary = total.clone();
    temporary.add_in_place(input);
    total.add_in_place(temporary);
  }

  Runtime runtime{reference_device()};
  Tensor total = Tensor::full(runtime, {}, 1);
};

TEST_F(Capture, RecordingDoesNothingAndEachReplayEqualsAnEagerStep) {
  const Tensor input = Tensor::zeros(runtime, {});
  const Tensor eager = total.clone();
  CapturedStep captured(runtime, [&] { step(total, input); });
  EXPECT_EQ(total.item(), 1);
  for (const double value : {3.0, -1.0, 0.5}) {
    input.fill(value);
    captured.replay();
    step(eager, input);
    EXPECT_EQ(total.item(), eager.item());
  }
  EXPECT_EQ(total.item(), 18.5);
}

TEST_F(Capture, ReplaysWorkOnTheCommunicationStream) {
  Stream& communication = runtime.stream(StreamRole::kCommunication);
  const auto event = runtime.device().make_event();
  CapturedStep captured(runtime, [&] {
    communication.launch(kernel::Unary{kernel::UnaryOp::kShift, 1, total, total});
    communication.record(event);
    runtime.stream().wait(event);
    total.add_in_place(total);
  });
  captured.replay();
  captured.replay();
  EXPECT_EQ(total.item(), 10);
}

TEST_F(Capture, RefusesWhatAReplayCouldNotRepeatAndLeavesNoTrace) {
  const Balance before = runtime.ledger().balance().without_caches();
  const auto refusal = [&](const std::function<void()>& action) {
    return error_of([&] {
      const CapturedStep captured(runtime, [&] {
        step(total, total);
        action();
      });
    });
  };
  EXPECT_THAT(refusal([&] { total.item(); }), HasSubstr("a step that reads a value back"));
  EXPECT_THAT(refusal([&] { Tensor::from<float>(runtime, {}, {1}); }), HasSubstr("from the host"));
  EXPECT_THAT(refusal([&] { runtime.synchronize(); }), HasSubstr("waits for the device"));
  EXPECT_THAT(refusal([&] { const CapturedStep inner(runtime, [] {}); }),
              HasSubstr("captures another"));
  EXPECT_EQ(total.item(), 1);
  EXPECT_EQ(runtime.ledger().balance().without_caches(), before);
}

TEST_F(Capture, ItsTemporariesMemoryIsGivenToNobodyElse) {
  CapturedStep captured(runtime, [&] { step(total, total); });
  const Tensor small = Tensor::full(runtime, {}, 7);
  const Tensor whole_segment = Tensor::full(runtime, {1 << 19}, 7);
  captured.replay();
  EXPECT_EQ(total.item(), 3);
  EXPECT_EQ(small.item(), 7);
  EXPECT_EQ(whole_segment.select(0, 0).item(), 7);
}

TEST_F(Capture, KeepsWhatItBorrowedAliveUntilItCloses) {
  Tensor input = Tensor::full(runtime, {}, 5, {.purpose = Purpose::kBatches});
  CapturedStep captured(runtime, [&] { step(total, input); });
  input = {};
  const Tensor successor = Tensor::full(runtime, {}, 100);
  captured.replay();
  EXPECT_EQ(total.item(), 7);
  EXPECT_EQ(runtime.ledger().balance()[Purpose::kBatches], 4);
  captured.close();
  captured.close();
  EXPECT_EQ(runtime.ledger().balance()[Purpose::kBatches], 0);
  EXPECT_THAT(error_of([&] { captured.replay(); }), HasSubstr("the step is closed"));
}

TEST_F(Capture, OutlivingTheRuntimeIsANamedError) {
  CapturedStep captured(runtime, [&] { step(total, total); });
  EXPECT_THAT(error_of([&] { runtime.close(); }), HasSubstr("plans 1"));
  EXPECT_THAT(error_of([&] { captured.replay(); }),
              HasSubstr("a captured step was used after its Runtime closed"));
}

}  // namespace
}  // namespace coppice::test
