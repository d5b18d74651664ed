// A run knows what it reads by the contents, and writes only what is its own.

#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

class Identity : public SmallJobs {
 protected:
  void flip_a_bit(const std::string& file) const {
    std::string bytes = content(file);
    bytes[bytes.size() - 100] ^= 1;
    replace_file(path(file), bytes);
  }
  // Holds a run in `q` still while `meanwhile` runs, and then asks it to stop.
  Outcome disturb(const std::string& meanwhile, const std::string& variables = "") const {
    return shell(fmt::format(R"({} setsid "$COPPICE" train{}{}{}{})", variables, kSmall,
                             R"sh( --epochs 100000 --out q > first 2>&1 & job=$!
      until grep -qs 'epoch 2/' q/logs/run.log || ! kill -0 $job; do sleep 0.01; done
      ranks=$(grep -ls "^PPid:.$job\$" /proc/[0-9]*/status | cut -d/ -f3)
      kill -STOP $job $ranks
      )sh",
                             meanwhile, R"sh(
      kill -CONT $ranks $job; kill $job; wait $job; echo "status $?"; cat first)sh"));
  }
  std::string listing(const std::string& folder) const {
    return fmt::format("(cd {}; find . -type f | sort | xargs cksum)", folder);
  }
};

TEST_F(Identity, ResumeKnowsItsImagesAndFirstWeightsByTheirContents) {
  add_data_set("set", {"a", "b"});
  const std::string job =
      "prune --model lenet300 --data set --epochs 1 --lr 0.01 --ranks 1 --levels 0 ";
  succeed(job + "--out one");
  succeed(job + "--seed 2 --out two");
  shell("cp one/levels/00/model.safetensors w.safetensors");
  succeed(job + "--weights w.safetensors --out run");

  shell(
      "cp -r set copy; mv w.safetensors moved.safetensors; cp two/levels/00/model.safetensors "
      "w.safetensors");
  EXPECT_THAT(refusal("prune --resume run --levels 1"), HasSubstr("--weights: this is not what"));
  EXPECT_THAT(refusal("prune --branch run/levels/00 --levels 1"),
              HasSubstr("--weights: this is not what"));
  shell("cd set/train; mv a x; mv b a; mv x b");
  EXPECT_THAT(refusal("prune --resume run --levels 1 --weights moved.safetensors"),
              HasSubstr("--data: these are not"));
  succeed("prune --resume run --levels 1 --weights moved.safetensors --data copy");
}

TEST_F(Identity, ResumeKnowsTheRunThatItFollows) {
  prune("ticket", "--levels 2");
  prune("other", "--levels 2 --seed 2");
  prune("run", "--masks-of ticket --levels 1");
  shell("mv ticket moved; mv other ticket");
  EXPECT_THAT(refusal("prune --resume run --levels 2"), HasSubstr("--masks-of: this is not what"));
  succeed("prune --resume run --levels 2 --masks-of moved");
}

TEST_F(Identity, ADamagedLevelIsNeverUsed) {
  prune("good", "--levels 2 --model-ema");
  for (const std::string file : {"model", "masks", "model_ema"}) {
    shell("rm -rf run again; cp -r good run");
    const std::string damaged = "run/levels/01/" + file + ".safetensors";
    flip_a_bit(damaged);
    for (const std::string& command : std::vector<std::string>{
             "eval --weights run/levels/01", "export run/levels/01 m.safetensors",
             "prune --branch run/levels/01", "prune --resume run",
             fmt::format("prune{} --masks-of run", kSmall)}) {
      EXPECT_THAT(refusal(command), HasSubstr(damaged)) << command;
    }
  }
  flip_a_bit("run/levels/02/model.safetensors");
  const Outcome repeated = run("reproduce run --out again");
  EXPECT_EQ(repeated.status, 1);
  EXPECT_THAT(repeated.output, AllOf(HasSubstr("DAMAGED"), Not(HasSubstr("Their bits match"))));

  shell("rm -r good/levels/01");
  EXPECT_THAT(refusal("prune --resume good"), HasSubstr("01/model.safetensors: is missing"));
  shell("cp -r again/levels/01 good/levels");
  succeed("prune --resume good");
}

TEST_F(Identity, ALevelNeedsNoFileOfMasks) {
  prune("run", "--levels 2");
  shell("rm run/levels/01/masks.safetensors");
  succeed("prune --branch run/levels/01 --out branch");
  EXPECT_EQ(checksums("branch"), checksums("run"));
}

TEST_F(Identity, RanksCompareTheirDataAndWeights) {
  add_data_set("set0", {"a", "b"});
  shell("cp -r set0 set1; rm set1/train/a/2.jpg");
  const std::string flags = " --model lenet300 --mean 0.5 --std 0.5 ";
  const auto on_two_ranks = [&](const std::string& arguments) {
    const Outcome outcome = run("launch --nproc-per-node 2 -- sh -c 'exec \"$0\" " + arguments +
                                flags + "' \"$COPPICE\"");
    EXPECT_NE(outcome.status, 0);
    return outcome.output;
  };
  EXPECT_THAT(on_two_ranks("train --data set$RANK"), HasSubstr("but rank 1 has '--data"));
  for (const char* seed : {"0", "1"}) {
    succeed(fmt::format("train --data set0 --epochs 1 --lr 0.01 --ranks 1 --seed {} --out run{}{}",
                        seed, seed, flags));
  }
  EXPECT_THAT(on_two_ranks("eval --data set0 --weights run$RANK/levels/00"),
              HasSubstr("but rank 1 has '--weights"));
}

TEST_F(Identity, ARunFollowsItsRenamedFolderAndLeavesTheNextRunAlone) {
  const std::string output =
      disturb(fmt::format(R"(mv q moved; "$COPPICE" train{} --out q > /dev/null; {} > before)",
                          kSmall, listing("q")))
          .output;
  EXPECT_THAT(output, AllOf(HasSubstr("status 143"), HasSubstr("/moved\n")));
  EXPECT_EQ(shell(listing("q")).output, content("before"));
  EXPECT_THAT(content("moved/logs/run.log"), HasSubstr("with a checkpoint"));
}

TEST_F(Identity, ARunWhoseFolderIsDeletedSaysSoAndLeavesTheNextRunAlone) {
  const std::string output =
      disturb(fmt::format(R"(rm -r q; "$COPPICE" train{} --out q > /dev/null; {} > before)", kSmall,
                          listing("q")))
          .output;
  EXPECT_THAT(output,
              AllOf(HasSubstr("status 1\n"), HasSubstr("was deleted while the run was live")));
  EXPECT_EQ(shell(listing("q")).output, content("before"));
}

TEST_F(Identity, ResumeStartsNoRunInAMistypedPlace) {
  prune("run", "--levels 1");
  for (const std::string flags :
       {"rnu", "rnu --levels 8 --threads 1", "checkpoint.pth", "checkpoint.pth --model lenet300"}) {
    EXPECT_THAT(refusal("prune --resume " + flags), HasSubstr("there is no run to resume"));
  }
  EXPECT_EQ(shell("ls").output, "run\n");
  succeed(fmt::format("train{} --resume requeued", kSmall));
  EXPECT_THAT(refusal("prune --resume $(ls run/checkpoint/* | head -n 1)"),
              HasSubstr("not the run's newest checkpoint"));
}

TEST_F(Identity, NoFileOfTheUsersIsLost) {
  const Files mine = {{"run/notes.partial-1", "1"}, {"run/recipe.toml.partial-draft", "2"},
                      {"run/trace.json", "3"},      {"trace.json", "4"},
                      {"locked/lock", "5"},         {"late/levels/01/model.safetensors", "6"}};
  write_files(path(""), mine);
  prune("run", "--levels 0 --trace");
  EXPECT_THAT(succeed("bench step --model lenet300 --steps 1 --trace"),
              HasSubstr("Open trace-2.json"));
  for (const char* folder : {"locked", "late"}) {
    EXPECT_THAT(refusal(fmt::format("prune{} --out {}", kSmall, folder)),
                HasSubstr("never overwritten"));
  }
  for (const auto& [name, bytes] : mine) EXPECT_EQ(content(name), bytes);
}

TEST_F(Identity, CopiesOfTrainingImagesAreCountedInTheTableAndTheReport) {
  add_data_set("set", {"a", "b"});
  shell("cp set/train/a/1.jpg set/val/a/3.jpg");
  EXPECT_THAT(succeed("train --model lenet300 --data set --epochs 1 --lr 0.01 --ranks 1 --out run"),
              HasSubstr("1 of the 7 test images are copies"));
  EXPECT_THAT(content("run/report.html"), HasSubstr("copies of training images"));
}

TEST_F(Identity, AnUnreadableTestImageDoesNotCostTheEpoch) {
  add_data_set("set", {"a", "b"});
  write_files(path("set"), {{"val/a/3.jpg", "damaged"}});
  EXPECT_THAT(refusal("train --model lenet300 --data set --epochs 1 --lr 0.01 --out run"),
              HasSubstr("val/a/3.jpg"));
  EXPECT_THAT(succeed("train --resume run --bad-images skip"), HasSubstr("in epoch 1/1 at step 1"));
}

}  // namespace
}  // namespace coppice::test
