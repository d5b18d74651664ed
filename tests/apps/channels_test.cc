#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

class ChannelJobs : public SmallJobs {
 protected:
  using SmallJobs::SmallJobs;

  static std::string file(const std::string& run, int level, const char* name = "model") {
    return fmt::format("{}/levels/{:02}/{}.safetensors", run, level, name);
  }
  double flops(const std::string& run, int level) const {
    return std::stod(levels(run).at(level).at("remaining_flops"));
  }
  int64_t width(const std::string& run, int level, const std::string& layer = "fc1") {
    return load(file(run, level)).at(layer + ".weight").size(0);
  }
  std::string kept(const std::string& run, int level) const {
    const std::string header = content(file(run, level, "masks"));
    return header.substr(0, header.find("data_offsets"));
  }
};

TEST_F(ChannelJobs, LevelsShrinkToTheirFlopsAndLoadFromTheirFilesAlone) {
  const std::string output = prune("run", "--pattern channels --flops 0.5,0.25 --model-ema");
  EXPECT_THAT(
      output,
      AllOf(HasSubstr("The channels of fc3 stay whole, since they are the model's outputs."),
            HasSubstr("parameters    FLOPs"), HasSubstr("speed"), Not(HasSubstr("warning"))));
  for (int level = 1; level < 3; ++level) {
    const int64_t first = width("run", level);
    const int64_t second = width("run", level, "fc2");
    const int64_t weights = 784 * first + first * second + second * 10;
    EXPECT_EQ(first % 16 + second % 16, 0);
    EXPECT_NEAR(flops("run", level), static_cast<double>(weights) / 266200, 1e-6);
    EXPECT_THAT(flops("run", level),
                AllOf(::testing::Le(0.5 / level), ::testing::Gt(0.5 / level - 0.06)));
    EXPECT_EQ(levels("run")[level].at("parameters"), std::to_string(weights + first + second + 10));
  }
  EXPECT_EQ(occurrences(content("run/metrics.jsonl"), R"("at_baseline":true)"), 3);
  EXPECT_THAT(content("run/report.html"), AllOf(HasSubstr("Parameters"), HasSubstr("/s</td>")));

  const std::string scored = score("--weights run/levels/02");
  EXPECT_THAT(scored,
              HasSubstr(fmt::format("loss {:.4f}", std::stod(levels("run")[2].at("eval_loss")))));
  shell("cp run/levels/02/model.safetensors alone.safetensors");
  succeed("export run/levels/02 compact.safetensors --form compact");
  succeed("export run/levels/02 full.safetensors --form full-size");
  EXPECT_EQ(load("full.safetensors").at("fc2.weight").shape(), Shape({100, 300}));
  for (const std::string name : {"alone", "compact", "full"}) {
    EXPECT_EQ(score("--eval-limit 16 --weights " + name + ".safetensors"), scored) << name;
  }
  EXPECT_EQ(load(file("run", 2, "model_ema")).at("fc1.weight").size(0), width("run", 2));

  save_without_card("alone.safetensors", "bare.safetensors");
  EXPECT_EQ(score("--eval-limit 16 --model lenet300 --weights bare.safetensors"), scored);
  EXPECT_THAT(refusal("export bare.safetensors m.safetensors --form full-size"),
              HasSubstr("which channels it has lost"));

  prune("further", "--weights alone.safetensors --pattern channels --levels 1 --rate 0.3");
  EXPECT_EQ(flops("further", 0), flops("run", 2));
  EXPECT_LE(flops("further", 1), 0.7 * flops("run", 2));
}

// With a rate of almost 0, a level ends where it began.
TEST_F(ChannelJobs, ALevelStartsFromASliceOfTheRewindPointOrOfTheLastLevel) {
  prune("first", "--levels 0 --lr 1e-30");
  prune("run", "--levels 0 --rewind-step 0");
  for (const std::string mode : {"rewind", "finetune", "reinit"}) {
    const bool rewinds = mode == "rewind";
    if (rewinds) prune(mode, "--flops 0.5,0.2 --rewind-step 0 --lr 1e-30 --criterion random");
    if (!rewinds)
      succeed(fmt::format(
          "prune --branch run/levels/00 --flops 0.5,0.2 --lr 1e-30 --between {0} --out {0}", mode));
    succeed(fmt::format("export {0}/levels/02 {0}.safetensors --form full-size", mode));
    const std::vector<float> start =
        load(file(rewinds ? "first" : "run", 0)).at("fc2.weight").to_vector<float>();
    const std::vector<float> end = load(mode + ".safetensors").at("fc2.weight").to_vector<float>();
    int64_t same = 0;
    for (size_t i = 0; i < end.size(); ++i) same += end[i] == start[i] ? 1 : 0;
    EXPECT_EQ(same, mode == "reinit" ? 0 : width(mode, 2) * width(mode, 2, "fc2")) << mode;
  }
}

TEST_F(ChannelJobs, TheBitsDoNotDependOnRanksCapturesResumesOrBranches) {
  const std::string job =
      " --criterion taylor --shards 3 --scope global --optimizer adam --lr 0.001 --flops 0.6";
  prune("whole", job + ",0.3");
  prune("ranks", job + ",0.3 --ranks 3 --capture");
  prune("resumed", job);
  succeed("prune --resume resumed --flops 0.3");
  succeed("prune --branch whole/levels/01 --out branch");
  for (const char* run : {"ranks", "resumed", "branch"})
    EXPECT_EQ(checksums(run), checksums("whole")) << run;
  EXPECT_THAT(refusal("prune --resume whole --flops 0.7,0.3"), HasSubstr("--flops from"));
}

TEST_F(ChannelJobs, FsdpCutsAndRewindsAsDdpDoes) {
  const std::string job = "--flops 0.6,0.3 --ranks 2 --rewind-step 3 --model-ema --parallel ";
  prune("ddp", job + "ddp");
  prune("fsdp", job + "fsdp");
  EXPECT_EQ(kept("fsdp", 2), kept("ddp", 2));
  for (const auto& [name, tensor] : load(file("ddp", 2))) {
    EXPECT_TRUE(is_close(load(file("fsdp", 2)).at(name), tensor, 1e-5)) << name;
  }
}

TEST_F(ChannelJobs, ControlsHaveTheTicketsChannelsOrItsWidths) {
  prune("all", "--flops 0.6,0.3 --scope global --controls reinit,random");
  EXPECT_EQ(kept("all/seed-1-reinit", 2), kept("all/seed-1", 2));
  EXPECT_NE(checksums("all/seed-1-reinit")[2], checksums("all/seed-1")[2]);
  EXPECT_NE(kept("all/seed-1-random", 2), kept("all/seed-1", 2));
  for (const char* layer : {"fc1", "fc2"})
    EXPECT_EQ(width("all/seed-1-random", 2, layer), width("all/seed-1", 2, layer));
}

TEST_F(ChannelJobs, WeightsAndChannelsArePrunedInEitherOrder) {
  prune("cut", "--flops 0.5,0.25");
  succeed("prune --branch cut/levels/01 --sparsities 0.5 --out thinned");
  EXPECT_EQ(width("thinned", 2), width("cut", 1));
  EXPECT_NEAR(flops("thinned", 2), flops("cut", 1) / 2, 1e-5);
  EXPECT_THAT(content("thinned/recipe.toml"), HasSubstr("scope = \"global\""));
  succeed("prune --branch cut/levels/01 --pattern none --levels 2 --out by-rate");
  EXPECT_NEAR(flops("by-rate", 2), 0.8 * flops("cut", 1), 1e-5);

  const std::string output = succeed("prune --branch thinned/levels/02 --flops 0.3 --out again");
  const int64_t weights =
      (784 + width("again", 3, "fc2")) * width("again", 3) + 10 * width("again", 3, "fc2");
  EXPECT_THAT(output,
              HasSubstr(fmt::format("channels for {:.2f}%", static_cast<double>(weights) / 2662)));
  EXPECT_THAT(content("again/recipe.toml"), HasSubstr("scope = \"layer\""));
  EXPECT_LT(width("again", 3), width("cut", 1));
  EXPECT_GT(zeros(file("again", 3), "fc1.weight"), 784 * width("again", 3) / 3);
}

TEST_F(ChannelJobs, LikeFollowsWhateverEachLevelOfTheOtherRunLost) {
  prune("cut", "--flops 0.5");
  succeed("prune --branch cut/levels/01 --pattern none --levels 2 --out both");
  prune("sparse", "--sparsities 0.5");
  for (const std::string other : {"both", "sparse"}) {
    succeed(fmt::format("prune --branch cut/levels/00 --like {0} --criterion random --out like-{0}",
                        other));
    for (size_t level = 1; level < levels(other).size(); ++level)
      EXPECT_EQ(remaining("like-" + other, level), remaining(other, level));
  }
  EXPECT_THAT(prune("taylor", "--like cut --criterion taylor"),
              HasSubstr("level 1 keeps the channels for"));
  const std::string job = fmt::format("prune{} ", kSmall);
  EXPECT_THAT(refusal(job + "--like cut --criterion snip"), HasSubstr("which score channels"));
  EXPECT_THAT(refusal(job + "--weights cut/levels/01 --like sparse"),
              HasSubstr("has channels that this model has lost"));
  EXPECT_THAT(refusal(job + "--weights taylor/levels/01 --masks-of cut"),
              HasSubstr("has channels that this model has lost"));
  EXPECT_THAT(refusal("prune --branch cut/levels/01 --flops 0.6"),
              HasSubstr("level 2: would prune nothing"));
  EXPECT_THAT(refusal("prune --branch cut/levels/01 --sparsities 0.5 --when init"),
              HasSubstr("has lost channels"));
}

TEST_F(ChannelJobs, ARecipesChoicesOutlastAChangeOfKindAndAResume) {
  shell(R"(printf 'round-to = 50\nscope = "global"\nsparsities = [0.5]\n' >my.toml)");
  for (int start = 0; start < 2; ++start) prune("run", "--recipe my.toml --flops 0.5 --resume");
  EXPECT_EQ(width("run", 1) % 50, 0);
  EXPECT_THAT(content("run/recipe.toml"), HasSubstr("scope = \"global\""));
}

TEST_F(ChannelJobs, WhatCannotBeDoneIsRefusedBeforeAnyTraining) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--flops 0.25,0.5", "from large to small"},
      {"--flops 1,0.5", "would prune nothing"},
      {"--flops 0.5,0.01",
       "level 2: is to keep 1.00% of the FLOPs, but with every layer at its narrowest, 4.87%"},
      {"--pattern channels --levels 30", "or a smaller --round-to"},
      {"--pattern channels --sparsity 0.5", "counts FLOPs"},
      {"--pattern 2:4 --flops 0.5", "is for --pattern channels"},
      {"--flops 0.5 --when init", "Give --when end"},
      {"--flops 0.5 --criterion lamp", "which score channels"},
      {"--flops 0.5 --criterion norm-scale", "fc1, fc2 stay whole, since they have no norm"},
      {"--flops 0.5 --exclude fc1", "fc1 stay whole, since --exclude"},
      {"--criterion taylor", "which score single weights"},
      {"--round-to 4", "no channels are cut"},
  };
  for (const auto& [flags, message] : cases) {
    EXPECT_THAT(refusal(fmt::format("prune{} {}", kSmall, flags)),
                AllOf(HasSubstr(message), Not(HasSubstr("epoch"))));
  }
}

class OwnCriterion : public ChannelJobs {
 protected:
  OwnCriterion() : ChannelJobs("apps/examples/own_criterion") {}
};

TEST_F(OwnCriterion, ScoresChannelsToo) {
  prune("own", "--flops 0.5 --criterion rising");
  prune("magnitude", "--flops 0.5 --criterion magnitude");
  EXPECT_EQ(width("own", 1), width("magnitude", 1));
  EXPECT_NE(kept("own", 1), kept("magnitude", 1));
}

class OwnTask : public ChannelJobs {
 protected:
  OwnTask() : ChannelJobs("tests/apps/varying_task") {}
};

TEST_F(OwnTask, IsCutAndExported) {
  succeed("prune --flops 0.5 --round-to 2 --out run");
  EXPECT_EQ(load(file("run", 1)).at("0.weight").shape(), Shape({8, 4}));
  EXPECT_EQ(flops("run", 1), 0.5);
  succeed("export run/levels/01 pairs.onnx");
  EXPECT_THAT(content("pairs.onnx"), HasSubstr("Gather"));
}

}  // namespace
}  // namespace coppice::test
