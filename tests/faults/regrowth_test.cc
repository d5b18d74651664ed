#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/faults/harness.h"

namespace coppice::test {
namespace {

using ::testing::Not;

// A level has two epochs of four steps.
constexpr const char* kSparse = " --model wide --when init --criterion random --scope erk ";

std::string train(const std::string& flags) {
  return fmt::format("train --sparsity 0.8{}{}", kSparse, flags);
}

class Regrowth : public FaultTest {
 protected:
  std::string level_file(const std::string& run, const char* name, int level = 0) const {
    return content(fmt::format("{}/levels/0{}/{}", run, level, name));
  }
  NamedTensors newest_checkpoint() {
    return load_safetensors(runtime_, path("run/checkpoint/" + files("run/checkpoint").back()));
  }

  Runtime runtime_{reference_device()};
};

TEST_F(Regrowth, MovesWeightsAndKeepsEachLayersCount) {
  succeed(train("--exclude 5 --out fixed"));
  for (const std::string method : {"rigl", "set"}) {
    const std::string output = succeed(train(
        fmt::format("--exclude 5 --regrow {0} --regrow-every 2 --log-every 1 --out {0}", method)));
    EXPECT_THAT(output, AllOf(HasSubstr("every 2 steps"), HasSubstr("to 0 at step 6"),
                              HasSubstr("epoch 2/2  moved "), Not(HasSubstr("moved 0 "))));
    EXPECT_EQ(level_file(method, "layers.csv"), level_file("fixed", "layers.csv"));
    EXPECT_NE(level_file(method, "masks.safetensors"), level_file("fixed", "masks.safetensors"));
    const std::string metrics = content(method + "/metrics.jsonl");
    EXPECT_EQ(occurrences(metrics, R"("kind":"regrowth")"), 2);
    EXPECT_THAT(metrics, AllOf(HasSubstr(R"("at_baseline":true)"), Not(HasSubstr("null"))));
  }
}

TEST_F(Regrowth, RiglTakesThePlaceOfAStepAndNewWeightsHaveNoHistory) {
  stop_at(9, train("--regrow rigl --regrow-every 2 --model-ema --model-ema-steps 1 --ranks 1 "
                   "--out run"));
  const NamedTensors before = newest_checkpoint();
  stop_at(1, "train --resume run");
  const NamedTensors after = newest_checkpoint();
  const auto was_live = before.at("masks/3.weight").to_vector<uint8_t>();
  const auto is_live = after.at("masks/3.weight").to_vector<uint8_t>();
  EXPECT_NE(is_live, was_live);
  for (const std::string name : {"3.weight", "optimizer/3.weight.exp_avg",
                                 "optimizer/3.weight.exp_avg_sq", "average/3.weight"}) {
    const auto old_values = before.at(name).to_vector<float>();
    const auto values = after.at(name).to_vector<float>();
    for (size_t i = 0; i < values.size(); ++i) {
      if (was_live[i] == 0 || is_live[i] == 0) {
        ASSERT_EQ(values[i], 0) << name;
      } else if (!name.starts_with("average/")) {
        ASSERT_EQ(values[i], old_values[i]) << name;
      }
    }
  }
}

// Step 3 has four images, so a rank has none.
TEST_F(Regrowth, ShardsKeepTheBitsOnAnyNumberOfRanks) {
  for (const std::string method : {"rigl", "rigl --precision bf16 --optimizer sgd", "set"}) {
    std::vector<std::vector<std::string>> all;
    for (const char* ranks : {"1", "2 --capture", "5"}) {
      remove("run");
      succeed(train(fmt::format("--regrow {} --regrow-every 3 --shards 5 --ranks {} --out run",
                                method, ranks)));
      all.push_back(results("run"));
    }
    EXPECT_THAT(all, testing::Each(all[0])) << method;
  }
}

// At step 3, RigL uses up an epoch's last batch.
TEST_F(Regrowth, ARunStoppedAfterEveryStepEndsAsAnUndisturbedOne) {
  for (const char* method :
       {"rigl --ranks 3 --bucket-mb 0.002 --capture --model-ema",
        "rigl --ranks 2 --parallel fsdp --accumulate 2", "set --ranks 2 --accumulate 2"}) {
    const std::string job =
        train(fmt::format("--regrow-every 3 --regrow-until 1 --regrow {} --resume", method));
    remove("whole");
    remove("run");
    succeed(job + " --out whole");
    for (int step = 0; step < 7; ++step) stop_at(1, job + " --out run");
    succeed(job + " --out run");
    EXPECT_EQ(results("run"), results("whole")) << method;
  }
}

TEST_F(Regrowth, ABranchOfAnOrdinaryRunHasTheSameLevelsAsARunOfItsOwn) {
  const std::string method =
      fmt::format("{}--sparsities 0.8,0.9 --regrow rigl --regrow-every 2", kSparse);
  EXPECT_THAT(succeed("prune --rewind-step 0 --out own" + method),
              AllOf(Not(HasSubstr("level 0 regrows")), HasSubstr("level 2 regrows")));
  succeed("prune --model wide --levels 1 --out ordinary");
  succeed("prune --branch ordinary/levels/00 --out branch" + method);
  EXPECT_EQ(checksums("branch"), checksums("own"));
  EXPECT_EQ(checksums("own")[0], checksums("ordinary")[0]);
}

TEST_F(Regrowth, ControlsKeepTheirMasksFixed) {
  const std::string output =
      succeed(fmt::format("prune --rewind-step 0 --sparsities 0.8{}--regrow rigl --regrow-every 2 "
                          "--controls reinit,random --out all",
                          kSparse));
  EXPECT_EQ(occurrences(output, " regrows "), 1);
  EXPECT_EQ(level_file("all/seed-1-reinit", "masks.safetensors", 1),
            level_file("all/seed-1", "masks.safetensors", 1));
  EXPECT_EQ(level_file("all/seed-1-random", "layers.csv", 1),
            level_file("all/seed-1", "layers.csv", 1));
}

TEST_F(Regrowth, RefusesWhatMakesNoSense) {
  succeed("prune --levels 1 --out other");
  succeed(train("--regrow set --regrow-every 2 --lr-scheduler constant --out done"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"train --regrow rigl", "nothing is pruned"},
      {"prune --regrow rigl", "Give --when init"},
      {"prune --regrow set --flops 0.5", "--pattern does not allow"},
      {"train --regrow set --when init --pattern 2:4", "--pattern does not allow"},
      {"prune --regrow rigl --when init --masks-of other", "Give --like instead"},
      {train("--regrow rigl"), "begins at step 100 and ends before step 6 of 8"},
      {train("--regrow-fraction 0.5"), "Add --regrow rigl"},
      {"train --resume done --regrow rigl", "--regrow from \"set\" to \"rigl\""},
      {"train --resume done --epochs 3", "--epochs from 2 to 3"}};
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }
}

}  // namespace
}  // namespace coppice::test
