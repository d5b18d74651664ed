// A finished run can be taken further, and a refusal says how.

#include "tests/apps/small_jobs.h"

#include "base/text.h"

namespace coppice::test {
namespace {

using Extending = SmallJobs;

TEST_F(Extending, MoreEpochsGiveTheLongerRunIfTheScheduleIgnoresTheEnd) {
  const std::string job = fmt::format("train{} --lr-scheduler step --lr-step-size 1 ", kSmall);
  succeed(job + "--out run");
  succeed(job + "--epochs 3 --out whole");
  succeed("train --resume run --epochs 3");
  EXPECT_EQ(checksums("run"), checksums("whole"));
  EXPECT_THAT(refusal("train --resume run --epochs 2"), HasSubstr("--epochs from 3 to 2"));

  prune("cosine", "--levels 0");
  EXPECT_THAT(refusal("prune --resume cosine --epochs 3"), HasSubstr("--branch cosine/levels/00"));
  prune("pruned", "--levels 1 --lr-scheduler constant");
  EXPECT_THAT(refusal("prune --resume pruned --epochs 3"), HasSubstr("--branch"));
}

TEST_F(Extending, MoreLevelsMayBeGivenAsSparsities) {
  prune("rate", "--levels 2");
  shell("cp -r rate repeated");
  succeed("prune --resume rate --sparsities 0.9");
  EXPECT_EQ(remaining("rate", 3), "26620");
  succeed("prune --resume repeated --sparsities 0.2,0.36,0.9");
  EXPECT_EQ(checksums("repeated"), checksums("rate"));
  EXPECT_THAT(succeed("prune --resume rate --sparsities 0.9"), Not(HasSubstr("images/s")));
  succeed("prune --resume rate --sparsities 0.95");
  EXPECT_EQ(remaining("rate", 4), "13310");
  EXPECT_THAT(succeed("reproduce rate"), HasSubstr("Compared 5 of 5 levels. Their bits match"));
  succeed("prune --branch rate/levels/01 --out branch");
  EXPECT_EQ(checksums("branch"), checksums("rate"));
  EXPECT_THAT(refusal("prune --resume rate --sparsities 0.3,0.5,0.7,0.9"),
              HasSubstr("cannot resume"));
}

TEST_F(Extending, ABranchTakesEqualRatesToASparsityButNoOtherTestImages) {
  prune("run", "--sparsities 0.6");
  succeed("prune --branch run/levels/01 --sparsity 0.9 --levels 3 --out branch");
  EXPECT_EQ(remaining("branch", 2), "53240");
  EXPECT_EQ(remaining("branch", 3), "26620");
  for (const std::string how : {"--resume run", "--branch run/levels/01"}) {
    EXPECT_THAT(refusal("prune --sparsities 0.7 --eval-limit 8 " + how),
                HasSubstr("scored on 16 images"));
  }
}

TEST_F(Extending, ControlsMayBeAddedToAFinishedRun) {
  prune("run", "--levels 1");
  prune("all", "--levels 1 --controls reinit,random");
  succeed("prune --resume run --controls reinit random");
  EXPECT_EQ(checksums("run-reinit"), checksums("all/seed-1-reinit"));
  EXPECT_EQ(checksums("run-random"), checksums("all/seed-1-random"));
  EXPECT_THAT(content("run/controls.html"), HasSubstr("reinitialised"));
}

TEST_F(Extending, ARequeuedExperimentFindsItsFolder) {
  const std::string job = fmt::format(R"(SLURM_JOB_ID=7 "$COPPICE" train --seeds 1,2{})", kSmall);
  EXPECT_EQ(shell(job).status, 0);
  EXPECT_EQ(occurrences(shell("SLURM_RESTART_COUNT=1 " + job).output, "Resuming from"), 2);
  EXPECT_EQ(shell("ls runs | wc -l").output, "1\n");
}

TEST_F(Extending, ALostManifestIsWrittenAnew) {
  prune("run", "--levels 1");
  prune("whole", "--levels 2");
  shell("rm run/manifest.json");
  succeed("prune --resume run --levels 2");
  EXPECT_EQ(checksums("run"), checksums("whole"));
  EXPECT_THAT(content("run/manifest.json"), HasSubstr("train_images"));
}

TEST_F(Extending, APathNeedNotBeUtf8) {
  add_data_set("caf\xe9", {"a", "b"});
  succeed("prune --model lenet300 --data caf* --epochs 1 --lr 0.01 --levels 0 --out run");
  succeed("prune --resume run --levels 1");
  EXPECT_EQ(levels("run").size(), 2);
}

}  // namespace
}  // namespace coppice::test
