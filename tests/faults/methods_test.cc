// --compress powersgd and topk, --local-steps and --parallel zero1, in whole runs.

#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/faults/harness.h"

namespace coppice::test {
namespace {

using ::testing::Not;

// A level has two epochs of four steps, and with these the first two steps are exact.
constexpr const char* kPowerSgd = "--compress powersgd --powersgd-rank 2 --exact-until 0.25";
constexpr const char* kTopK = "--compress topk --topk-share 0.05 --exact-until 0.25";
constexpr const char* kLocal = "--local-steps 3 --exact-until 0.25";
constexpr const char* kZero = "--parallel zero1";

class Methods : public FaultTest {
 protected:
  std::vector<std::string> results_of(const std::string& job) const {
    remove("whole");
    EXPECT_THAT(succeed(job + " --out whole"), Not(HasSubstr("warning"))) << job;
    return results("whole");
  }
  void expect_close(const std::string& run, const std::string& other) {
    const NamedTensors tensors = load(run + "/levels/00/model.safetensors");
    for (const auto& [name, tensor] : load(other + "/levels/00/model.safetensors")) {
      if (name == "meant_to_be_infinite" || name.find("running") != std::string::npos) continue;
      EXPECT_TRUE(is_close(tensors.at(name), tensor, 1e-5)) << name;
    }
  }
  NamedTensors load(const std::string& file) { return load_safetensors(runtime_, path(file)); }

  Runtime runtime_{reference_device()};
};

class EachMethod : public Methods, public ::testing::WithParamInterface<const char*> {
 protected:
  // Stops a run after every `reads` images of its last rank, `stops` times.
  void expect_exact_resume(const std::string& command, int stops, int reads) const {
    const std::string job = fmt::format("{} --model wide {} --resume", command, GetParam());
    const std::vector<std::string> expected = results_of(job);
    for (int stop = 0; stop < stops; ++stop) stop_at(reads, job + " --out run");
    succeed(job + " --out run");
    EXPECT_EQ(results("run"), expected);
  }
};

INSTANTIATE_TEST_SUITE_P(All, EachMethod, ::testing::Values(kPowerSgd, kTopK, kLocal, kZero));

// The rewind point lies within a round of local steps.
TEST_P(EachMethod, ResumesExactlyAfterEveryStepAndAcrossARewind) {
  expect_exact_resume("prune --levels 1 --rate 0.5 --rewind-step 3 --ranks 2", 11, 1);
}

TEST_P(EachMethod, ResumesExactlyAcrossAChannelCut) {
  expect_exact_resume("prune --flops 0.6 --round-to 2 --rewind-step 3 --ranks 3 --capture", 10, 1);
}

TEST_P(EachMethod, ResumesExactlyWhileWeightsRegrow) {
  expect_exact_resume(
      "train --sparsity 0.5 --when gradual --gradual-prunings 2 --criterion snip --regrow rigl "
      "--regrow-every 3 --regrow-until 1 --ranks 2 --accumulate 2 --capture",
      6, 1);
}

TEST_P(EachMethod, KeepsItsBitsUnderThreadsCaptureBranchesAndAddedLevels) {
  const std::string job = fmt::format("prune --model wide --rewind-step 3 {}", GetParam());
  results_of(job + " --levels 1");
  succeed(job + " --levels 0 --threads 3 --capture --out run");
  succeed("prune --branch run/levels/00 --levels 1 --out branch");
  succeed("prune --resume run --levels 1");
  EXPECT_EQ(checksums("run"), checksums("whole"));
  EXPECT_EQ(checksums("branch"), checksums("whole"));
}

TEST_F(Methods, BeginAfterTheirShareOfTheSteps) {
  const std::vector<std::string> plain = results_of("train --model wide");
  for (const char* method : {kPowerSgd, kTopK, kLocal}) {
    const std::string job = fmt::format("train --model wide {} --exact-until ", method);
    EXPECT_EQ(results_of(job + "1"), plain) << method;
    EXPECT_NE(results_of(job + "0.875"), plain) << method;
  }
}

// Under SGD, the outer step's defaults average. The last step's four images leave one of the five
// ranks none.
TEST_F(Methods, AveragingAfterEveryLocalStepAndSendingEverythingArePlainDdp) {
  const std::string job = "train --optimizer sgd --momentum 0 --weight-decay 0 --ranks 5 ";
  succeed(job + "--out plain");
  succeed(job + "--local-steps 1 --out local");
  succeed(job + "--compress topk --topk-share 1 --out topk");
  expect_close("local", "plain");
  expect_close("topk", "plain");
}

TEST_F(Methods, Zero1HasDdpsBitsAndCheckpoints) {
  const std::string job = "prune --clip-grad-norm 1 --model-ema --freeze 0 --shards 3 --ranks ";
  const std::vector<std::string> plain = results_of(job + "1");
  stop_at(1, job + "3 --parallel zero1 --out run");
  stop_at(1, "prune --resume --out run --ranks 2");
  stop_at(1, "prune --resume --out run --parallel ddp");
  succeed("prune --resume --out run --parallel zero1 --ranks 3");
  EXPECT_EQ(results("run"), plain);
}

TEST_F(Methods, RefuseWhatCannotGiveARightAnswer) {
  succeed("train --local-steps 2 --lr-scheduler constant --out done");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--compress powersgd --shards 2", "--compress: cannot keep the same bits"},
      {"--compress topk --parallel fsdp", "--compress: does not apply"},
      {"--local-steps 2 --shards 2", "cannot go with --shards"},
      {"--local-steps 2 --parallel fsdp", "cannot go with --parallel fsdp"},
      {"--local-steps 2 --parallel zero1", "cannot go with --parallel zero1"},
      {"--local-steps 2 --compress bf16", "cannot go with --compress"},
      {"--local-steps 2 --sync-bn", "cannot go with --sync-bn"},
      {"--local-steps 2 --model-ema", "cannot go with --model-ema"},
      {"--local-steps 2 --buffers broadcast", "cannot go with --buffers broadcast"},
      {"--powersgd-rank 2 --compress topk", "Add --compress powersgd"},
      {"--topk-share 0.1", "Add --compress topk"},
      {"--outer-lr 1", "Add --local-steps"},
      {"--exact-until 0.5 --compress bf16", "all steps sum alike"},
      {"--parallel zero1 --freeze 0,1,3 --ranks 3", "Use fewer ranks"},
      {"--resume done --epochs 3", "--epochs from 2 to 3"}};
  for (const auto& [flags, message] : cases) {
    const Outcome outcome = run("train " + flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }
}

}  // namespace
}  // namespace coppice::test
