#include "tensor/cpu/cpu_device.h"
#include "tests/apps/vit_fsdp.h"
#include "tests/dist/fsdp_cases.h"
#include "tests/gpu/gpu_ranks.h"

namespace coppice::test {
namespace {

using dist::ProcessGroup;

void expect_like_one_cpu_process(ProcessGroup& group) {
  Runtime cpu(cpu_device({.threads = 1}));
  expect_close(train_sharded(group, {.checkpoints = true}), train_alone(cpu), 1e-5);
}

TEST(FsdpOnGpus, MatchesOneProcessOnTwoRanks) { run_on_gpus(2, expect_like_one_cpu_process); }

TEST(FsdpOnGpus, MatchesOneProcessOnThreeRanksOverTheRing) {
  run_on_gpus(3, expect_like_one_cpu_process, {.collectives = dist::CollectivesKind::kRing});
}

TEST(FsdpOnGpus, MatchesOneProcessOnFourRanks) { run_on_gpus(4, expect_like_one_cpu_process); }

TEST(FsdpOnGpus, CheckpointingAndCaptureChangeNoBitInBf16) {
  run_on_gpus(2, [](ProcessGroup& group) {
    constexpr DType kBf16 = DType::kBFloat16;
    const dist::FsdpOptions options{.parameter_precision = kBf16, .reduction_precision = kBf16};
    const NamedTensors plain = train_sharded(group, {.options = options, .autocast = kBf16});
    expect_close(train_sharded(group, {options, true, true, kBf16}), plain, 0);
  });
}

class VitFsdpOnGpus : public VitFsdp {
 protected:
  VitFsdpOnGpus() : VitFsdp("tests/gpu/vit_fsdp_on_stand_in") {}
};

TEST_F(VitFsdpOnGpus, MatchesPyTorch) { expect_pytorchs_result("--devices 0,1", 2e-5, 1e-5); }

}  // namespace
}  // namespace coppice::test
