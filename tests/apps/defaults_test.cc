// The defaults do not ruin a model, and no flag is taken for nothing.

#include <filesystem>

#include "base/text.h"
#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

using Defaults = SmallJobs;

TEST_F(Defaults, WithNewClassesAreThoseOfFineTuningAndTheNewHeadSurvives) {
  add_data_set("set", {"a", "b", "c"});
  add_data_set("new", {"x", "y"});
  succeed("train --model lenet300 --data set --epochs 1 --lr 0 --ranks 1 --out run");
  // As after long training, the body's weights are far larger than a new head's.
  const NamedTensors state = load("run/levels/00/model.safetensors");
  for (const char* name : {"fc1.weight", "fc2.weight"}) {
    std::vector<float> values = state.at(name).to_vector<float>();
    for (float& value : values) value *= 5;
    state.at(name).copy_from(Tensor::from(runtime_, state.at(name).shape(), values));
  }
  save_safetensors(path("big.safetensors"), state);

  const std::string job =
      "prune --model lenet300 --weights big.safetensors --data new --epochs 1 --sparsities 0.8 ";
  EXPECT_THAT(succeed(job + "--out tuned"),
              AllOf(HasSubstr("adamw, lr 0.001,"), HasSubstr("batch 64"),
                    HasSubstr("with lr-rewind between")));
  succeed(job + "--seeds 1 --out seeds");
  EXPECT_EQ(checksums("seeds/seed-1"), checksums("tuned"));

  EXPECT_THAT(
      succeed(job + "--lr 1e-6 --between rewind --out chosen"),
      AllOf(HasSubstr("sgd, lr 1e-06,"), HasSubstr("with rewind between"), HasSubstr("Spared")));
  EXPECT_THAT(content("chosen/levels/01/layers.csv"), HasSubstr("fc3.weight,200,200,"));
  EXPECT_EQ(remaining("chosen", 1), "31960");  // A fifth of 432 * 300 + 300 * 100 + 100 * 2.

  EXPECT_THAT(refusal(job + "--lr 1e-6 --no-spare-layers --out cut"),
              AllOf(HasSubstr("none in fc3.weight"), HasSubstr("cuts the output off")));
  EXPECT_THAT(content("cut/metrics.jsonl"), Not(HasSubstr("\"level\":1")));
}

TEST_F(Defaults, EmptyNoLayerOfAVitWhoseHeadStartsAtZero) {
  const std::string job =
      "--model vit_mini_4 --epochs 1 --lr 0.01 --train-limit 8 --eval-limit 2 --ranks 1 --out ";
  succeed("train --when init --sparsity 0.9 --criterion snip " + job + "snip");
  succeed("train --when init --sparsity 0.9 --criterion synflow --rounds 1 " + job + "synflow");
  succeed("prune --sparsities 0.9 " + job + "magnitude");
  for (const char* level : {"snip/levels/00", "synflow/levels/00", "magnitude/levels/01"}) {
    EXPECT_THAT(content(level + std::string("/layers.csv")),
                Not(::testing::ContainsRegex("weight,[0-9]+,0,")))
        << level;
  }
  // With scores of 0, the earlier half of a layer would go, whatever the batch.
  const std::string by_layer = "train --when init --sparsity 0.5 --scope layer --criterion snip ";
  succeed(by_layer + job + "layer");
  const std::vector<uint8_t> keeps =
      load("layer/levels/00/masks.safetensors").at("conv_proj.weight").to_vector<uint8_t>();
  EXPECT_FALSE(std::ranges::is_sorted(keeps));
}

TEST_F(Defaults, ARequestThatLeavesNoPathIsRefusedBeforeItCostsALevel) {
  for (const std::string flags : {"--sparsities 0.5,1", "--rate 1", "--levels 100"}) {
    EXPECT_THAT(refusal(fmt::format("prune{} --out early {}", kSmall, flags)),
                HasSubstr("cuts the output off"));
    EXPECT_FALSE(std::filesystem::exists(path("early")));
  }
  // Every layer keeps a weight or more, but they do not meet.
  EXPECT_THAT(
      refusal(fmt::format("prune{} --out late --criterion random --scope erk --sparsities 0.99996",
                          kSmall)),
      AllOf(HasSubstr("cuts the output off"), Not(HasSubstr("none in"))));
  EXPECT_EQ(levels("late").size(), 1);
  succeed("prune --resume late --sparsities 0.9");
  // A residual block may go whole.
  EXPECT_THAT(
      succeed("prune --epochs 1 --train-limit 4 --eval-limit 2 --ranks 1 --sparsities 1 --exclude "
              "'conv1,fc,layer1,layer2,layer3.0,layer3.1'"),
      HasSubstr("No weight is left in layer3.2.conv1.weight"));
}

TEST_F(Defaults, AShortLastBatchIsEvenedOut) {
  // 4 + 4 + 1 images would leave batch norm with one value a channel, and count two batches.
  succeed(
      "train --model resnet18 --batch-size 4 --train-limit 9 --eval-limit 2 --epochs 1 --lr 0.01 "
      "--ranks 1 --out run");
  EXPECT_EQ(load("run/levels/00/model.safetensors").at("layer4.1.bn2.num_batches_tracked").item(),
            3);
}

TEST_F(Defaults, ABatchThatLeavesANormOneValueAChannelIsRefused) {
  const std::string job =
      "train --epochs 1 --train-limit 4 --eval-limit 2 --lr 0.01 --ranks 2 --batch-size 2";
  EXPECT_THAT(refusal(job + " --model resnet18"),
              AllOf(HasSubstr("one value a channel"), HasSubstr("at least 4")));
  succeed(job + " --model resnet20");
}

TEST_F(Defaults, TheFirstLinesShowWhatDecidesTheResultAndCifarIsAugmented) {
  add_images("cifar", {"automobile", "frog"}, 0, {32, 32});
  EXPECT_THAT(
      succeed("train --data cifar --model resnet18 --epochs 1 --lr 0.01 --ranks 1 --mean 0.5 --std "
              "0.25"),
      AllOf(HasSubstr("resnet18 (7x7 stem) on"), HasSubstr("Classes: automobile, frog\n"),
            HasSubstr(
                "trained at 32x32, augment crop-flip; evaluated at 32x32; mean 0.5, std 0.25\n"),
            HasSubstr("1 epoch of sgd, lr 0.01, cosine schedule")));
  add_images("digits", {"0", "1"}, 0, {32, 32});
  EXPECT_THAT(succeed("train --data digits --epochs 1 --ranks 1"), HasSubstr("augment none"));
}

TEST_F(Defaults, OfATorchvisionLineAreTorchvisions) {
  add_data_set("set", {"a", "b"});
  EXPECT_THAT(
      succeed("train --data-path set --model lenet300 --epochs 1 --lr 0.001 --train-crop-size 8 "
              "--val-crop-size 8"),
      AllOf(HasSubstr("evaluated at 8x8 from 256, bilinear; mean 0.485 0.456 0.406, std 0.229"),
            HasSubstr("\n1 rank ")));
  EXPECT_THAT(succeed("train --data-path set --model resnet20 --epochs 1 --train-limit 2 "
                      "--eval-limit 1 --seeds 1"),
              HasSubstr("trained at 224x224"));
  for (const std::string theirs : {"--wd 0.1", "--output-dir here", "-j2", "--amp", "--use-v2"}) {
    EXPECT_THAT(refusal("train --batch-size 32 --ranks 4 " + theirs), HasSubstr("is ambiguous"));
  }
}

TEST_F(Defaults, AFlagThatWouldDoNothingIsRefused) {
  prune("run", "--sparsities 0.9");
  for (const auto& [flags, cause] : std::vector<std::pair<std::string, std::string>>{
           {"--lr-scheduler multistep --lr-milestones 1 2", "--lr-milestones: would do nothing"},
           {"--lr-scheduler cosine --lr-step-size 1", "--lr-step-size: would do nothing"},
           {"--between lr-rewind --finetune-lr 0.1", "--finetune-lr: would do nothing"},
           {"--optimizer adamw --momentum 0.9", "--momentum: would do nothing"},
           {"--gradual-from 0.2", "Add --when gradual"},
           {"--model-ema-decay 0.9", "Add --model-ema"},
           {"--sparsities 0.5 --rate 0.3", "--rate: would do nothing"},
           {"--when init --rewind-step 3", "--rewind-step: would do nothing"},
           {"--when init --rewind-epoch 1", "--rewind-epoch: would do nothing"},
           {"--flops 0.5 --no-spare-layers", "--no-spare-layers: would do nothing"},
           {"--masks-of run --criterion lamp", "--criterion: would do nothing"},
           {"--sparsities 0.5,0.5", "reached already"},
           {"--weights run/levels/01 --sparsities 0.9,0.95", "0.9 would prune nothing"},
           {"--weights run/levels/01 --sparsity 0.5", "reached already"},
           {"--branch run/levels/01 --sparsities 0.8", "reached already"},
           {"--thresholds 0,01", "looks like one number"},
           {"--thresholds 0,5", "0 would prune nothing"}}) {
    EXPECT_THAT(refusal(fmt::format("prune{} {}", kSmall, flags)), HasSubstr(cause));
  }
  // A run's recipe has every key, and the levels on the way to a sparsity start from what is
  // reached.
  succeed(
      "prune --recipe run/recipe.toml --optimizer adamw --lr 0.001 --weights run/levels/01 "
      "--sparsity 0.93 --out on");
  EXPECT_EQ(remaining("on", 1), "21296");
  EXPECT_EQ(remaining("on", 2), "18634");
}

}  // namespace
}  // namespace coppice::test
