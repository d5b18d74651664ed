#include "tests/apps/regression.h"
#include "tests/apps/tree.h"
#include "tests/dist/live_traffic.h"
#include "tests/dist/whole_batch.h"
#include "tests/gpu/gpu_ranks.h"

namespace coppice::test {
namespace {

class GpuDataParallel : public ::testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Ranks, GpuDataParallel, ::testing::Values(2, 3, 4));

TEST_P(GpuDataParallel, MatchesOneProcessOnTheWholeBatch) {
  run_on_gpus(GetParam(), [](dist::ProcessGroup& group) {
    WholeBatchJob job{.dtype = DType::kFloat32, .tolerance = 1e-5, .capture = true};
    for (const Norms norms : {Norms::kSynchronous, Norms::kFrozen}) {
      job.norms = norms;
      expect_whole_batch_result(group, job);
    }
    job.options.shards = 5;
    expect_whole_batch_result(group, job);
    job.options = {.hook = dist::bf16_compression_hook};
    job.tolerance = 1.0 / 256;
    expect_whole_batch_result(group, job);
  });
}

TEST(GpuLiveTraffic, IsAllThatTheRingSends) {
  const auto body = [](dist::ProcessGroup& group) {
    expect_live_traffic(group, {});
    expect_live_traffic(group, {.shards = 4});
  };
  run_on_gpus(2, body, {.collectives = dist::CollectivesKind::kRing});
}

TEST(GpuLiveTraffic, AddsUpInNcclsOwnAllReduce) {
  run_on_gpus(
      3, [](dist::ProcessGroup& group) { expect_live_traffic(group, {.bucket_bytes = 1}, false); });
}

class RegressionOnGpus : public Regression {
 protected:
  RegressionOnGpus() : Regression("tests/gpu/own_loop_on_stand_in") {}
};

TEST_F(RegressionOnGpus, MatchesPyTorch) { expect_pytorchs_result("--devices 1,0"); }

class TreeOnGpus : public TreeExample {
 protected:
  TreeOnGpus() : TreeExample("tests/gpu/tree_on_stand_in") {}
};

TEST_F(TreeOnGpus, MatchesPyTorch) { expect_pytorchs_result("--devices 0,1"); }

}  // namespace
}  // namespace coppice::test
