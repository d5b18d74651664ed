#include <sched.h>

#include <csignal>

#include "base/file.h"
#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/faults/harness.h"

namespace coppice::test {
namespace {

using ::testing::Not;

class Resume : public FaultTest {
 protected:
  std::string refusal(const std::string& arguments) const {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments << '\n' << outcome.output;
    return outcome.output;
  }
  std::string newest_checkpoint() const {
    return "run/checkpoint/" + files("run/checkpoint").back();
  }
  void flip_a_bit(const std::string& file) const {
    std::string bytes = content(file);
    bytes[bytes.size() - 100] ^= 1;
    replace_file(path(file), bytes);
  }
};

TEST_F(Resume, OnAnotherProcessorGoesOnWithAWarning) {
  succeed("prune --levels 0 --out run");
  EXPECT_THAT(succeed("prune --resume run --levels 1"), Not(HasSubstr("other bits")));
  shell(R"(sed -i 's/"processor": "[^"]*"/"processor": "Abacus"/' run/manifest.json)");
  EXPECT_THAT(succeed("prune --resume run --levels 2"), HasSubstr("processor was Abacus"));
}

TEST_F(Resume, OnAnotherLayoutOfMachinesGoesOnWithAWarning) {
  succeed("prune --levels 0 --out run");
  shell(R"(sed -i 's/"ranks_summed_first": "all"/"ranks_summed_first": "2"/' run/manifest.json)");
  EXPECT_THAT(succeed("prune --resume run --levels 1"),
              HasSubstr("ranks_summed_first was 2, and is all"));
}

TEST_F(Resume, UnderAnotherBuildWarnsAndRemembersIt) {
  succeed("prune --levels 0 --out run");
  shell(R"(sed -i 's/"build": "[^"]*"/"build": "0ld"/' run/manifest.json)");
  EXPECT_THAT(succeed("prune --resume run --levels 1"), HasSubstr("the build was 0ld"));
  EXPECT_THAT(succeed("prune --resume run --levels 2"), Not(HasSubstr("other bits")));
  EXPECT_THAT(content("run/manifest.json"), HasSubstr(R"("earlier_builds": "0ld")"));
}

// With dropout and augmentation, across epochs and prunings, before and after the rewind point.
TEST_F(Resume, ARunStoppedAfterEveryStepEndsAsAnUndisturbedOne) {
  const std::string job =
      "prune --levels 1 --rewind-step 5 --workers 0 --bucket-mb 0.0005 --ranks ";
  for (const std::string ranks : {"1", "3"}) {
    succeed(job + ranks + " --out whole" + ranks);
    int stops = 0;
    for (bool is_done = false; !is_done; ++stops) {
      Job attempt = start(job + ranks + " --resume --out " + ranks, "HOLD_TRAIN=1");
      wait_until([&] { return attempt.has_ended() || access(path("held").c_str(), F_OK) == 0; },
                 "a step");
      if (!attempt.has_ended()) kill(held_rank(), SIGTERM);
      is_done = attempt.wait() == 0;
      ASSERT_TRUE(is_done || attempt.wait() == 128 + SIGTERM) << content("output");
    }
    EXPECT_EQ(stops - 1, 11);
    EXPECT_EQ(results(ranks), results("whole" + ranks));
  }
}

// It stops in levels, and while it scores their channels.
TEST_F(Resume, ARunThatCutsChannelsEndsAsAnUndisturbedOne) {
  const std::string job = "prune --model wide --flops 0.6,0.3 --round-to 4 --ranks 3 --model-ema ";
  for (const std::string method : {"--criterion taylor --bucket-mb 0.002 --capture",
                                   "--parallel fsdp --criterion norm-scale --flops 0.8,0.6"}) {
    remove("whole");
    succeed(job + method + " --out whole");
    for (const int read : {10, 20, 30}) {
      remove("run");
      stop_at(read, job + method + " --out run");
      succeed("prune --resume run");
      EXPECT_EQ(results("run"), results("whole")) << method << " at " << read;
    }
  }
}

TEST_F(Resume, PrunedWeightsAndTheirMomentsStayZero) {
  for (const std::string optimizer : {"sgd", "adam"}) {
    remove("run");
    stop_at(60, "prune --ranks 1 --levels 1 --rate 0.5 --out run --optimizer " + optimizer);
    EXPECT_THAT(succeed("prune --resume run"), HasSubstr("in level 1 epoch 1/2"));
    Runtime runtime(reference_device());
    const NamedTensors stored = load_safetensors(runtime, path(newest_checkpoint()));
    const std::vector<uint8_t> mask = stored.at("masks/3.weight").to_vector<uint8_t>();
    EXPECT_GT(std::ranges::count(mask, 0), 100);
    int checked = 0;
    for (const auto& [name, tensor] : stored) {
      if (name.find("3.weight") == name.npos || name.starts_with("rewind/")) continue;
      if (tensor.rank() != 2 || name.starts_with("masks/")) continue;
      const std::vector<float> values = tensor.to_vector<float>();
      for (size_t i = 0; i < mask.size(); ++i) ASSERT_EQ(values[i] != 0, mask[i] != 0) << name;
      ++checked;
    }
    EXPECT_EQ(checked, optimizer == "sgd" ? 2 : 3);
  }
}

TEST_F(Resume, AFinishedRunTakesMoreLevelsEvenIfItHadNone) {
  const std::string pruning = " --levels 2 --rate 0.3 --rewind-step 6";
  // From three ranks on, the buckets' order decides the bits too.
  const std::string job = " --ranks 3 --bucket-mb 0.0005";
  succeed("prune --out whole" + job + pruning);
  succeed("train --out train" + job);
  succeed("prune --levels 0 --out dense" + job);
  succeed("prune --out short" + job + pruning + " --levels 1");
  for (const std::string run : {"train", "dense", "short"}) {
    EXPECT_THAT(succeed("prune --resume " + run + pruning), HasSubstr("--levels from "));
    EXPECT_EQ(results(run), results("whole")) << run;
    EXPECT_EQ(content(run + "/recipe.toml"), content("whole/recipe.toml"));
  }
  EXPECT_THAT(succeed("prune --resume whole"), Not(HasSubstr("images/s")));
  EXPECT_EQ(results("whole"), results("short"));
}

TEST_F(Resume, ChangedOptionsAreNamedAndThoseThatChangeTheBitsAreRefused) {
  succeed("prune --out whole");
  stop_at(30, "prune --out run");
  const std::string recipe = content("run/recipe.toml");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"prune --lr 0.5 --seed 2", "--seed from 1 to 2, --lr from 0.01 to 0.5"},
      {"prune --rate 0.5", "--rate from 0.2 to 0.5"},
      {"prune --ranks 3", "begun with --shards"},
      {"prune --data other", "checksum differs"},
      {"prune --levels 0", "has reached level 1"},
      {"prune --out whole", "continues there"},
      {"train", "holds a run of 'prune'"},
  };
  for (const auto& [arguments, message] : cases) {
    EXPECT_THAT(refusal(arguments + " --resume run"), HasSubstr(message));
  }
  EXPECT_EQ(content("run/recipe.toml"), recipe);

  shell("sed -i 's/^seed = 1/seed = 9/' run/recipe.toml");
  EXPECT_THAT(refusal("prune --resume run"), HasSubstr("--seed from 1 to 9"));
  EXPECT_THAT(succeed("prune --resume run --seed 1 --workers 2 --data moved --capture"),
              AllOf(HasSubstr("--workers from 0 to 2"), HasSubstr("--capture from false to true")));
  EXPECT_EQ(results("run"), results("whole"));
}

TEST_F(Resume, SuggestsNoBranchBeforeALevelIsFinished) {
  stop_at(5, "prune --out run");
  EXPECT_THAT(refusal("prune --resume run --seed 2"), HasSubstr("Leave them out."));
}

TEST_F(Resume, TheRunIsNamedByItsFolderOrByAFileInIt) {
  // A requeued job repeats its command line, so these start a run the first time.
  succeed("train --ranks 1 --resume --out run");
  succeed("train --ranks 1 --model tiny --resume new/checkpoint.pth");
  succeed("train --ranks 1 --resume '' --out blank");
  EXPECT_EQ(results("new"), results("run"));
  for (const std::string& how : std::vector<std::string>{"=run", " run/", " run/checkpoint",
                                                         " run/checkpoint.pth --out ./run",
                                                         " --out run", ' ' + newest_checkpoint()}) {
    EXPECT_THAT(succeed("train --resume" + how), HasSubstr("after level 0")) << how;
  }
  EXPECT_THAT(refusal("train --resume"), HasSubstr("which run?"));
  EXPECT_THAT(refusal("train --resume run/levels/00/model.safetensors"), HasSubstr("--weights"));
  EXPECT_THAT(refusal("train --out run"), HasSubstr("Add --resume"));

  shell("mkdir site; echo '{}' > site/manifest.json; rm -r run/checkpoint");
  EXPECT_THAT(refusal("train --resume site"), HasSubstr("never overwritten"));
  EXPECT_THAT(files("site"), ElementsAre("manifest.json"));
  EXPECT_THAT(refusal("train --resume run"), HasSubstr("no checkpoint to resume from"));
  EXPECT_EQ(results("run"), results("new"));
}

TEST_F(Resume, AFoldersOrAFilesNameNeedNotBeUtf8) {
  succeed("train --ranks 1 --out $(printf 'caf\\351')");
  const std::string job = "train --ranks 1 --resume --out run --weights caf*/levels/00/model.*";
  stop_at(5, job);
  EXPECT_THAT(succeed(job), HasSubstr("Resuming from"));
}

TEST_F(Resume, ADamagedCheckpointIsNamedAndTheOneBeforeIsUsed) {
  succeed("prune --out whole");
  stop_at(30, "prune --out run");
  const std::string damaged = newest_checkpoint();
  flip_a_bit(damaged);
  EXPECT_THAT(succeed("prune --resume run"),
              AllOf(HasSubstr(damaged + ": is damaged"), HasSubstr("after level 0")));
  EXPECT_EQ(results("run"), results("whole"));

  ASSERT_EQ(files("run/checkpoint").size(), 2);
  for (const std::string& file : files("run/checkpoint")) flip_a_bit("run/checkpoint/" + file);
  EXPECT_THAT(refusal("prune --resume run"), HasSubstr("No good checkpoint is left"));
  EXPECT_EQ(results("run"), results("whole"));
}

TEST_F(Resume, ALiveRunKeepsItsFolderAndAKilledOneDoesNot) {
  succeed("prune --out whole");
  Job job = start("prune --workers 0 --checkpoint-every 0 --out run", "HOLD_TRAIN=30");
  held_rank();
  EXPECT_THAT(refusal("prune --out run"), HasSubstr("another run is live"));
  EXPECT_THAT(refusal("prune --resume run"), HasSubstr("another run is live"));
  kill(job.pid(), SIGKILL);
  EXPECT_THAT(succeed("prune --resume run"), HasSubstr("in level 1"));
  EXPECT_EQ(results("run"), results("whole"));
  job.wait();
  reap_orphans();
}

TEST_F(Resume, FourShardsBegunOnFourRanksEndOnThree) {
  succeed("prune --shards 4 --ranks 1 --out whole");
  stop_at(9, "prune --shards 4 --ranks 4 --out run");
  EXPECT_THAT(succeed("prune --resume run --ranks 3"), HasSubstr("--ranks from 4 to 3"));
  EXPECT_EQ(results("run"), results("whole"));
}

TEST_F(Resume, ARestartGoesOnFromTheCheckpointUnderAnyLauncher) {
  succeed("prune --out whole");
  const std::string job = "prune --workers 0 --checkpoint-every 0";
  for (const std::string& arguments :
       {job + " --max-restarts 1", launched("--nproc-per-node 2 --max-restarts 1") + job}) {
    remove("runs");
    Job restarted = start(arguments, "HOLD_TRAIN=30");
    kill(held_rank(), SIGKILL);
    EXPECT_EQ(restarted.wait(), 0) << content("output");
    EXPECT_THAT(content("output"), HasSubstr("in level 1 epoch 1/2 at step 2"));
    // There is one folder, though no --out named it.
    ASSERT_EQ(shell("mv runs/* runs/only").status, 0);
    EXPECT_EQ(results("runs/only"), results("whole"));
  }
}

TEST_F(Resume, ARestartKeepsItsOptionsThoughTheFilesHaveBeenEdited) {
  succeed("prune --lr 0.02 --out whole");
  const auto restart_after = [&](const std::string& edit) {
    shell("rm -rf run; echo 'lr = 0.02' > mine.toml");
    Job job =
        start("prune --recipe mine.toml --workers 0 --max-restarts 1 --out run", "HOLD_TRAIN=30");
    const pid_t held = held_rank();
    shell(edit);
    kill(held, SIGKILL);
    return job.wait();
  };
  EXPECT_EQ(restart_after("echo 'lr = 0.5' > mine.toml"), 0) << content("output");
  EXPECT_EQ(results("run"), results("whole"));
  EXPECT_EQ(restart_after("sed -i 's/^lr = .*/lr = 0.5/' run/recipe.toml"), 2);
  EXPECT_THAT(content("output"), HasSubstr("--lr from 0.02 to 0.5"));
  EXPECT_EQ(restart_after("sed -i 's/patterns/other/' run/recipe.toml"), 2);
  EXPECT_THAT(content("output"), HasSubstr("checksum differs"));
}

TEST_F(Resume, ARunTakesNoMoreThreadsThanItNowHasCores) {
  stop_at(5, "train --ranks 1 --threads 3 --out run");
  const Outcome outcome =
      shell(fmt::format(R"(taskset -c {} "$COPPICE" train --resume run)", sched_getcpu()));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr("--threads from 3 to 1"));
}

TEST_F(Resume, AScriptThatHidesARanksStatusDoesNotHideItsError) {
  EXPECT_THAT(succeed(R"(launch -- sh -c "'$COPPICE' prune --resume; true")"),
              HasSubstr("which run?"));
}

// Stops fall in training, and in the evaluations of the model and of its average.
TEST_F(Resume, TheWholeRecipeResumesOnTheSameBits) {
  const std::string job =
      "prune --ranks 2 --levels 1 --rewind-step 3 --workers 0 --model-ema --model-ema-steps 2 "
      "--model-ema-decay 0.99 --lr-scheduler cosine --lr-warmup-epochs 1 --clip-grad-norm 0.5 "
      "--mixup-alpha 0.4 --label-smoothing 0.1 --accumulate 2 --resume --out ";
  succeed(job + "whole");
  for (const char* hold :
       {"HOLD_TRAIN=5", "HOLD_TEST=1", "HOLD_TEST=12", "HOLD_TRAIN=1", "HOLD_TRAIN=14"}) {
    Job attempt = start(job + "run", hold);
    kill(held_rank(), SIGUSR2);
    ASSERT_EQ(attempt.wait(), 128 + SIGUSR2) << hold << '\n' << content("output");
  }
  succeed(job + "run");
  EXPECT_EQ(results("run"), results("whole"));
}

TEST_F(Resume, UnderAnotherLauncherRankZeroGuardsTheFolder) {
  const std::string launcher = launched("--nproc-per-node 2");
  succeed("prune --out whole");
  stop_at(30, launcher + "prune --out run");
  EXPECT_THAT(refusal(launcher + "prune --out run"), HasSubstr("never overwritten"));
  EXPECT_THAT(refusal(launched("--nproc-per-node 3") + "prune --resume run"),
              HasSubstr("--ranks from 2 to 3"));
  succeed(launcher + "prune --resume run");
  EXPECT_EQ(results("run"), results("whole"));
}

}  // namespace
}  // namespace coppice::test
