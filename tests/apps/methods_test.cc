// Each way to prune, through a whole run.

#include "base/text.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

constexpr const char* kSmall =
    " --model lenet300 --epochs 2 --lr 0.02 --train-limit 48 --batch-size 8 --eval-limit 16";

class Methods : public ProgramTest {
 protected:
  using ProgramTest::ProgramTest;

  std::string prune(const std::string& out, const std::string& flags) const {
    return succeed(fmt::format("prune{} --out {} {}", kSmall, out, flags));
  }
  std::vector<int64_t> counts(const std::string& run) const {
    std::vector<int64_t> all;
    for (const Row& row : levels(run)) all.push_back(std::stoll(row.at("remaining_weights")));
    return all;
  }
  std::vector<float> values(const std::string& run, int level, const std::string& file = "model",
                            const std::string& name = "fc2.weight") {
    const std::string where = fmt::format("{}/levels/0{}/{}.safetensors", run, level, file);
    return load_safetensors(runtime_, path(where)).at(name).to_vector<float>();
  }
  void expect_zeros_where_pruned(const std::string& run, int level,
                                 const std::string& file = "model") {
    const std::vector<float> keeps = values(run, level, "masks");
    std::vector<float> is_live = values(run, level, file);
    for (float& value : is_live) value = value != 0 ? 1 : 0;
    EXPECT_TRUE(is_live == keeps) << run << ' ' << file;
  }

  Runtime runtime_{cpu_device()};
};

TEST_F(Methods, EveryCriterionMeetsItsCountUnderDdpAndFsdp) {
  std::vector<std::vector<float>> masks;
  for (const std::string criterion : {"magnitude", "lamp", "random", "snip", "synflow"}) {
    for (const std::string parallel : {"ddp", "fsdp"}) {
      prune(criterion + parallel,
            fmt::format(
                "--ranks 2 --sparsity 0.9 --when init --rounds 2 --criterion {} --parallel {}",
                criterion, parallel));
      EXPECT_THAT(counts(criterion + parallel), ElementsAre(266200, 26620));
      expect_zeros_where_pruned(criterion + parallel, 1);
      EXPECT_THAT(content(criterion + parallel + "/metrics.jsonl"),
                  ::testing::Not(HasSubstr("\"at_baseline\":false")));
    }
    const std::vector<float> mask = values(criterion + "ddp", 1, "masks");
    EXPECT_TRUE(values(criterion + "fsdp", 1, "masks") == mask) << criterion;
    EXPECT_EQ(std::ranges::count(masks, mask), 0) << criterion;
    masks.push_back(mask);
  }
}

TEST_F(Methods, ScoringOnABatchLeavesTheNormsAlone) {
  const std::string job =
      "train --epochs 1 --train-limit 8 --eval-limit 2 --sparsity 1e-9 --when init";
  succeed(job + " --criterion snip --out snip");
  succeed(job + " --out plain");
  EXPECT_EQ(checksums("snip"), checksums("plain"));
}

TEST_F(Methods, SchedulesGiveTheirCounts) {
  prune("list", "--sparsities 0.5,0.8,0.95");
  EXPECT_THAT(counts("list"), ElementsAre(266200, 133100, 53240, 13310));
  prune("target", "--sparsity 0.8 --rate 0.5");
  EXPECT_THAT(counts("target"), ElementsAre(266200, 133100, 66550, 53240));
  prune("steps", "--sparsity 0.75 --levels 2");
  EXPECT_THAT(counts("steps"), ElementsAre(266200, 133100, 66550));
  prune("none", "--sparsity 0.0");
  EXPECT_THAT(counts("none"), ElementsAre(266200));
  prune("masked", "--masks list/levels/02/masks.safetensors --when init --sparsities 0.9,0.95");
  EXPECT_THAT(counts("masked"), ElementsAre(53240, 26620, 13310));
  prune("like", "--like list --criterion random");
  EXPECT_EQ(content("like/levels/02/layers.csv"), content("list/levels/02/layers.csv"));
  EXPECT_NE(values("like", 2, "masks"), values("list", 2, "masks"));

  prune("size", "--thresholds 0.02");
  const std::vector<float> trained = values("size", 0);
  const std::vector<float> keeps = values("size", 1, "masks");
  for (size_t i = 0; i < keeps.size(); ++i) ASSERT_EQ(keeps[i], std::abs(trained[i]) >= 0.02F);
}

TEST_F(Methods, ScopesExclusionsAndPatternsShapeTheLayers) {
  prune("layer", "--sparsities 0.9 --scope layer --exclude fc3");
  EXPECT_EQ(content("layer/levels/01/layers.csv"),
            "layer,weights,remaining_weights,uses\nfc1.weight,235200,23520,1\n"
            "fc2.weight,30000,3000,1\nfc3.weight,1000,1000,1\n");
  // fc3 is full, and the others share 25,620 as 784 + 300 to 300 + 100.
  prune("erk", "--sparsities 0.9 --scope erk --criterion random");
  EXPECT_THAT(content("erk/levels/01/layers.csv"),
              AllOf(HasSubstr("235200,18714,"), HasSubstr("30000,6906,"), HasSubstr("1000,1000,")));
  prune("pattern", "--pattern 2:4");
  EXPECT_THAT(counts("pattern"), ElementsAre(266200, 133100));
  // From a sparse start, reaching half is not enough.
  succeed("prune --branch erk/levels/01 --pattern 2:4 --out late");
  for (const auto& [run, level] : {std::pair("pattern", 1), std::pair("late", 2)}) {
    const std::vector<float> keeps = values(run, level, "masks");
    for (size_t i = 0; i < keeps.size(); i += 4) {
      ASSERT_LE(keeps[i] + keeps[i + 1] + keeps[i + 2] + keeps[i + 3], 2) << run;
    }
  }
  const Outcome empty = run(fmt::format("prune{} --thresholds 10", kSmall));
  EXPECT_EQ(empty.status, 2);
  EXPECT_THAT(empty.output, HasSubstr("none in fc1.weight"));
}

// At a learning rate of 0, a level ends on the weights that it began with.
TEST_F(Methods, EachWayBetweenLevelsStartsWhereItSays) {
  prune("parent", "--levels 0");
  prune("start", "--levels 0 --lr 0");
  const auto share_equal_to = [&](const std::string& run, const std::string& other) {
    const std::vector<float> ours = values(run, 1);
    const std::vector<float> theirs = values(other, 0);
    double equal = 0;
    for (size_t i = 0; i < ours.size(); ++i) equal += ours[i] == theirs[i] ? 1 : 0;
    return equal / static_cast<double>(ours.size());
  };
  const std::string branch = "prune --branch parent/levels/00 --sparsities 0.5 --scope layer ";
  succeed(branch + "--between lr-rewind --lr 0 --out kept");
  EXPECT_EQ(share_equal_to("kept", "parent"), 0.5);
  succeed(branch + "--between finetune --finetune-lr 0 --out tuned");
  EXPECT_EQ(share_equal_to("tuned", "parent"), 0.5);
  succeed(branch + "--between reinit --lr 0 --out new");
  EXPECT_LT(share_equal_to("new", "parent") + share_equal_to("new", "start"), 0.001);
  prune("rewound", "--sparsities 0.5 --scope layer --lr 0");
  EXPECT_EQ(share_equal_to("rewound", "start"), 0.5);
}

TEST_F(Methods, TheLearningRateFollowsCyclesAndFineTuning) {
  prune("run", "--levels 1 --cycles 2 --between finetune --log-every 1");
  const std::string metrics = content("run/metrics.jsonl");
  EXPECT_THAT(metrics, HasSubstr(R"("level":0,"epoch":0,"step":1,"lr":0.02,)"));
  EXPECT_THAT(metrics, HasSubstr(R"("level":0,"epoch":2,"step":13,"lr":0.02,)"));
  EXPECT_EQ(occurrences(metrics, R"("lr":0.0002,)"), 24);
}

TEST_F(Methods, MasksHoldThroughGradualPruningUnderEveryOptimiserAndCapture) {
  for (const std::string optimizer : {"sgd", "adam", "adamw", "adadelta"}) {
    const std::string job = fmt::format(
        "train{} --when gradual --sparsity 0.8 --model-ema --model-ema-steps 1 --optimizer {}",
        kSmall, optimizer);
    EXPECT_THAT(succeed(job + " --out " + optimizer),
                HasSubstr("keeps 53,240 of 266,200 weights from step 8"));
    expect_zeros_where_pruned(optimizer, 0);
    expect_zeros_where_pruned(optimizer, 0, "model_ema");
    succeed(job + " --capture --out captured" + optimizer);
    EXPECT_EQ(checksums("captured" + optimizer), checksums(optimizer));
  }
}

TEST_F(Methods, AStoppedRunEndsOnTheSameBits) {
  int number = 0;
  for (const std::string method :
       {"--when gradual --criterion snip", "--between lr-rewind --cycles 2",
        "--between reinit --validation 0.25"}) {
    const std::string flags = method + " --sparsities 0.5,0.9 --epochs 8 --model-ema";
    const std::string whole = fmt::format("whole{}", ++number);
    const std::string cut = fmt::format("cut{}", number);
    prune(whole, flags);
    const Outcome stopped =
        shell(fmt::format("\"$COPPICE\" prune{} {} --out {} & until grep -qs 'level 1 epoch 2' "
                          "{}/logs/run.log; do sleep 0.005; done; kill $!; wait $!",
                          kSmall, flags, cut, cut));
    succeed("prune --resume " + cut);
    EXPECT_EQ(checksums(cut), checksums(whole)) << stopped.output;
  }
}

TEST_F(Methods, MistakesAreNamedBeforeAnythingRuns) {
  for (const auto& [flags, error] : std::vector<std::pair<std::string, std::string>>{
           {"prune --criterion snap", "Did you mean snip?"},
           {"prune --exclude fc1 --exclude fc9", "'fc9' matches no"},
           {"prune --pattern 4:2", "is not N:M"},
           {"prune --sparsities 0.8,0.5", "from small to large"},
           {"prune --sparsities 0.5 --levels 2", "reaches only level 1"},
           {"prune --sparsities 0.5 --thresholds 0.1", "Keep one of the two"},
           {"prune --sparsity 0.5 --rate 0", "levels away"},
           {"prune --thresholds 0.1 --criterion snip", "are magnitudes"},
           {"prune --when init --between finetune", "starts afresh"},
           {"prune --like nowhere", "has no finished level"},
           {"prune --branch nowhere", "is no level of a run"},
           {"prune --seeds 1,1", "whole numbers that differ"},
           {"prune --seeds 1,2 --criterion snap", "Did you mean snip?"},
           {"prune --controls placebo", "'placebo' is not allowed"},
           {"train --when gradual", "Add --sparsity"},
           {"train --sparsity 0.5", "add --when init"}}) {
    const Outcome outcome = run(flags + kSmall + " --out refused");
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.output, HasSubstr(error));
  }
  prune("refused", "--levels 0");
}

class OwnCriterion : public Methods {
 protected:
  OwnCriterion() : Methods("apps/examples/own_criterion") {}
};

TEST_F(OwnCriterion, PrunesOnTwoRanks) {
  prune("own", "--criterion rising --levels 1 --ranks 2");
  prune("usual", "--levels 1 --ranks 2");
  EXPECT_EQ(counts("own"), counts("usual"));
  EXPECT_NE(values("own", 1, "masks"), values("usual", 1, "masks"));
}

}  // namespace
}  // namespace coppice::test
