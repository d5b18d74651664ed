// DataParallel with `live_only`: the gradients of pruned weights stay at home.

#include "tests/dist/live_traffic.h"

#include <cmath>

#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/dist/heads.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;

void keep_only(const nn::Parameter& parameter, int64_t place) {
  const Tensor mask = Tensor::zeros(parameter.value().runtime(), {2}, {DType::kBool});
  mask.select(0, place).fill(1);
  parameter.set_mask(mask);
}

TEST(LiveTraffic, IsAllThatTravelsOnEachTransport) {
  for (const TransportKind transport : {TransportKind::kSharedMemory, TransportKind::kTcp}) {
    const auto body = [](ProcessGroup& group) {
      expect_live_traffic(group, {});
      expect_live_traffic(group, {.accumulate = 2});
      expect_live_traffic(group, {.shards = 4});
      expect_live_traffic(group, {.hook = bf16_compression_hook});
    };
    run_ranks(2, body, {.transport = transport}, cpu_device());
  }
}

TEST(LiveTraffic, AddsUpWithUnequalShardsAndEmptiedBuckets) {
  run_ranks(3, [](ProcessGroup& group) {
    expect_live_traffic(group, {.bucket_bytes = 1}, false);
    expect_live_traffic(group, {.bucket_bytes = 1, .shards = 5}, false);
    expect_live_traffic(group, {.bucket_bytes = 1, .hook = bf16_compression_hook}, false);
  });
}

TEST(LiveTraffic, KeepsVotesUnsummedPassesAndTheSignOfZero) {
  const auto body = [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group, {.live_only = true});
    keep_only(model.a, 1);
    keep_only(model.b, 0);
    for (int step = 0; step < 2; ++step) {
      model.zero_grad();
      if (group.rank() == 1) ddp.backward_no_sync(line(model.a, 12), 0.25);
      ddp.backward(line(model.b, -0.0), 0.25);
      EXPECT_THAT(model.a.grad().to_vector<float>(), ElementsAre(0, 3));
      EXPECT_TRUE(std::signbit(model.b.grad().select(0, 0).item()));
      EXPECT_FALSE(model.c.has_grad());
    }
  };
  run_ranks(2, body, {}, cpu_device());
}

TEST(LiveTraffic, RefusesMasksThatDifferOnlyInPlace) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group, {.live_only = true});
    ddp.backward(line(model.a, 1));
    keep_only(model.a, group.rank());
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT(error_of([&] { ddp.backward(line(model.a, 1)); }), HasSubstr("the masks"));
    }
  });
}

TEST(LiveTraffic, NeedsAnEagerStepForEachMaskAndGivesItsMemoryBack) {
  run_ranks(2, [](ProcessGroup& group) {
    Runtime& runtime = group.runtime();
    Heads model(runtime);
    keep_only(model.a, 0);
    DataParallel ddp(model, group, {.live_only = true});
    const Balance before = runtime.ledger().balance().without_caches();
    const auto step = [&] { ddp.backward(line(model.a, 1) + line(model.b, 1) + line(model.c, 1)); };
    step();
    keep_only(model.a, 1);
    EXPECT_THAT(error_of([&] { CapturedStep(runtime, step); }), HasSubstr("a mask changed"));
    step();
    EXPECT_NE(runtime.ledger().balance().without_caches(), before);
    ddp.forget_masks();
    EXPECT_EQ(runtime.ledger().balance().without_caches(), before);
  });
}

}  // namespace
}  // namespace coppice::dist
