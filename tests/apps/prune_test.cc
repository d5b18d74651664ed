#include "base/sha256.h"
#include "base/text.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

// An epoch's batches have four, three and two images, so with three ranks or more some have none.
constexpr const char* kShortEpoch = " --train-limit 9 --batch-size 4 --eval-limit 21";

class Prune : public ProgramTest {
 protected:
  NamedTensors load(const std::string& run, int level, const std::string& file = "model") {
    return load_safetensors(runtime_,
                            path(fmt::format("{}/levels/0{}/{}.safetensors", run, level, file)));
  }
  static void expect_close(const NamedTensors& actual, const NamedTensors& expected,
                           double tolerance) {
    ASSERT_EQ(actual.size(), expected.size());
    for (const auto& [name, tensor] : expected) {
      EXPECT_TRUE(is_close(actual.at(name), tensor, tolerance)) << name;
    }
  }

  Runtime runtime_{cpu_device()};
};

TEST_F(Prune, BitsDoNotDependOnThreadsWorkersTransportOrCapture) {
  const std::string job =
      fmt::format("prune --levels 2 --epochs 1 --rewind-step 1 --augment crop-flip{}", kShortEpoch);
  succeed(job + " --out a --threads 1 --workers 0");
  succeed(job + " --out b --threads 2 --workers 1 --transport tcp");
  succeed(job + " --out c --threads 3 --workers 4 --capture");
  ASSERT_EQ(checksums("a").size(), 3);
  EXPECT_NE(checksums("a")[0], checksums("a")[1]);
  EXPECT_EQ(checksums("b"), checksums("a"));
  EXPECT_EQ(checksums("c"), checksums("a"));
  for (const std::string run : {"a", "b", "c"}) {
    EXPECT_EQ(occurrences(content(run + "/metrics.jsonl"), "\"at_baseline\":true"), 3) << run;
  }
}

TEST_F(Prune, CapturedBf16AdamReplaysAllButALevelsFirstStepsWithTheEagerBits) {
  const std::string job = fmt::format(
      "prune --model lenet300 --levels 3 --epochs 2 --precision bf16 --optimizer adam --lr 0.001{}",
      kShortEpoch);
  succeed(job + " --out eager");
  // Each of the four levels captures its three sizes of batch.
  EXPECT_THAT(succeed(job + " --out captured --capture"), HasSubstr("Replayed 12 of 24 steps"));
  EXPECT_EQ(checksums("captured"), checksums("eager"));
}

TEST_F(Prune, AModelWithoutBatchNormTrainsAlikeOnOneToFourRanks) {
  const std::string job = fmt::format("train --model lenet300 --epochs 2 --lr 0.02{}", kShortEpoch);
  for (int ranks = 1; ranks <= 4; ++ranks) {
    succeed(fmt::format("{} --ranks {} --out {}", job, ranks, ranks));
    expect_close(load(std::to_string(ranks), 0), load("1", 0), 1e-6);
  }
  // The weights move by far more than that.
  succeed(job + " --lr 0 --ranks 1 --out still");
  EXPECT_FALSE(is_close(load("still", 0).at("fc3.weight"), load("1", 0).at("fc3.weight"), 1e-3));
}

TEST_F(Prune, LevelsRemoveExactCountsAndPrunedWeightsStayZero) {
  succeed(
      fmt::format("prune --model lenet300 --levels 3 --rate 0.3 --epochs 2 --lr 0.02 "
                  "--weight-decay 0.01 --rewind-step 2 --out run{}",
                  kShortEpoch));
  // What torch.nn.utils.prune leaves of this model at this rate.
  const std::vector<int64_t> expected = {266200, 186340, 130438, 91307};
  const std::vector<Row> rows = levels("run");
  ASSERT_EQ(rows.size(), expected.size());
  for (int level = 0; level < 4; ++level) {
    const NamedTensors weights = load("run", level);
    int64_t live = 0;
    int64_t mismatches = 0;
    for (const auto& [name, mask] : load("run", level, "masks")) {
      const std::vector<uint8_t> keeps = mask.to_vector<uint8_t>();
      const std::vector<float> values = weights.at(name).to_vector<float>();
      for (size_t i = 0; i < keeps.size(); ++i) {
        live += keeps[i];
        mismatches += (values[i] != 0) != (keeps[i] != 0);
      }
    }
    EXPECT_EQ(live, expected[level]);
    EXPECT_EQ(mismatches, 0);
    EXPECT_EQ(rows[level].at("remaining_weights"), std::to_string(expected[level]));
    EXPECT_EQ(rows[level].at("weights_sha256"),
              sha256(content(fmt::format("run/levels/0{}/model.safetensors", level))));
  }
}

// With one image there is no order to differ, so a level that prunes nothing must repeat level 0.
// It would not if the weights, buffers, momentum or schedule were not as they were at that step.
TEST_F(Prune, ARewindRestoresEverything) {
  for (const std::string optimizer : {"sgd", "adam"}) {
    succeed(
        fmt::format("prune --rate 0 --levels 1 --train-limit 1 --eval-limit 1 --epochs 4 --lr 0.01 "
                    "--rewind-step 2 --optimizer {} --out {}",
                    optimizer, optimizer));
    EXPECT_EQ(checksums(optimizer).at(1), checksums(optimizer).at(0));
    EXPECT_EQ(occurrences(content(optimizer + "/metrics.jsonl"), R"("kind":"step","level":1)"), 2);
  }
}

TEST_F(Prune, EvalOfALevelsFileGivesItsFigureOnAnyNumberOfRanks) {
  succeed(fmt::format("prune --levels 1 --epochs 2 --lr 0.02 --mean 0.5 --out run{}", kShortEpoch));
  const Row row = levels("run").at(1);
  const std::string figures = fmt::format(
      "loss {:.4f}  top-1 {:.2f}%  top-5 {:.2f}%  on 21 images", std::stod(row.at("eval_loss")),
      100 * std::stod(row.at("top1")), 100 * std::stod(row.at("top5")));
  const std::string eval = "eval --weights run/levels/01/model.safetensors --predictions all.csv";
  for (int ranks = 1; ranks <= 4; ++ranks) {
    EXPECT_THAT(succeed(fmt::format("{} --ranks {}", eval, ranks)), HasSubstr(figures));
    const Outcome hits = shell(
        "awk -F, 'NR > 1 && $1 == NR - 2 { n++; hits += $2 == $3 } "
        "END { printf \"%d %.6f\", n, hits / n }' all.csv");
    EXPECT_EQ(hits.output, "21 " + row.at("top1"));
  }
  EXPECT_THAT(succeed(eval + " --ranks 4 --eval-limit 3"), HasSubstr("on 3 images"));
}

TEST_F(Prune, ARankThatNeverHasASampleChangesNothing) {
  const std::string job =
      "train --batch-size 1 --train-limit 3 --eval-limit 1 --epochs 2 --lr 0.01";
  succeed(job + " --ranks 1 --out alone");
  succeed(job + " --ranks 2 --out joined");
  EXPECT_EQ(checksums("joined"), checksums("alone"));
}

TEST_F(Prune, ALevelsWeightsBringTheirMasks) {
  const std::string flags = fmt::format(" --model lenet300 --epochs 1 --ranks 1{}", kShortEpoch);
  succeed("prune --levels 1 --rate 0.5 --out first" + flags);
  succeed("prune --levels 1 --rate 0.5 --weights first/levels/01/model.safetensors --out more" +
          flags);
  EXPECT_EQ(levels("more").at(0).at("remaining_weights"), "133100");
  EXPECT_EQ(levels("more").at(1).at("remaining_weights"), "66550");
  EXPECT_THAT(run("eval --recipe more/recipe.toml").output, HasSubstr("--weights is missing"));
  EXPECT_THAT(
      run("eval --weights more/levels/00/model.safetensors --predictions more/levels.csv").output,
      HasSubstr("holds something other than predictions"));
}

TEST_F(Prune, TrainIsLevelZeroAndARunsRecipeRepeatsIt) {
  const std::string flags =
      fmt::format(" --model lenet300 --epochs 1 --seed 7 --nesterov{}", kShortEpoch);
  succeed("prune --levels 1 --out first" + flags);
  succeed("prune --recipe first/recipe.toml --out again");
  succeed("train --recipe first/recipe.toml --out dense");
  succeed("train --recipe first/recipe.toml --seed 8 --out other");
  EXPECT_EQ(checksums("again"), checksums("first"));
  EXPECT_EQ(content("again/recipe.toml"), content("first/recipe.toml"));
  EXPECT_THAT(checksums("dense"), ElementsAre(checksums("first")[0]));
  EXPECT_NE(checksums("other"), checksums("dense"));
}

}  // namespace
}  // namespace coppice::test
