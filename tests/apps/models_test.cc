#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

class ModelJobs : public SmallJobs {
 protected:
  std::string job(const std::string& model) const {
    return fmt::format(
        "prune --model {} --epochs 1 --lr 0.01 --train-limit 8 --batch-size 8 --eval-limit 8 "
        "--rewind-step 0 ",
        model);
  }

  void expect_to_reload_and_export(const std::string& run) const {
    const std::string level = run + "/levels/01";
    shell(fmt::format("cp {}/model.safetensors alone.safetensors", level));
    EXPECT_THAT(
        score("--eval-limit 8 --weights alone.safetensors"),
        HasSubstr(fmt::format("loss {:.4f}", std::stod(levels(run).at(1).at("eval_loss")))));
    succeed(fmt::format("export {} {}.onnx", level, run));
  }
};

// It has depthwise layers, gates, shortcuts and dropout. tests/nn cuts and exports the others.
TEST_F(ModelJobs, AMobileNetPrunesBothWaysReloadsAndExports) {
  succeed(job("mobilenet_v3_small") + "--ranks 1 --sparsities 0.5 --opt rmsprop --out sparse");
  EXPECT_NEAR(std::stod(levels("sparse").at(1).at("sparsity")), 0.5, 1e-6);
  expect_to_reload_and_export("sparse");
  succeed(job("mobilenet_v3_small") +
          "--ranks 2 --parallel fsdp --checkpoint-activations --flops 0.5 --out cut");
  EXPECT_LE(std::stod(levels("cut").at(1).at("remaining_flops")), 0.5);
  expect_to_reload_and_export("cut");
}

// Its blocks run norms that lie outside them.
TEST_F(ModelJobs, AVggTrainsAlikeUnderFsdpWithCheckpoints) {
  const std::string flags = job("vgg16_bn_cifar") + "--levels 0 --ranks 2 ";
  succeed(flags + "--out ddp");
  succeed(flags + "--parallel fsdp --checkpoint-activations --out fsdp");
  EXPECT_EQ(checksums("fsdp"), checksums("ddp"));
}

TEST_F(ModelJobs, SmallImagesAreSentToTheFormThatSuitsThem) {
  EXPECT_THAT(refusal("train --model vgg16_bn --small-stem"), HasSubstr("--model vgg16_bn_cifar"));
  EXPECT_THAT(refusal("train --model vgg16_bn"), HasSubstr("32 pixels"));
}

TEST_F(ModelJobs, TheRewindPointMayBeGivenInEpochs) {
  prune("steps", "--levels 1 --rewind-step 9");  // An epoch has 6.
  prune("epochs", "--levels 1 --rewind-epoch 1.5");
  EXPECT_EQ(checksums("epochs"), checksums("steps"));
  EXPECT_EQ(content("epochs/recipe.toml"), content("steps/recipe.toml"));
  succeed("prune --resume epochs --levels 2 --rewind-epoch 1.5");
  prune("seeds", "--recipe steps/recipe.toml --levels 1 --seeds 1 --rewind-epoch 1");
  EXPECT_THAT(content("seeds/seed-1/recipe.toml"), HasSubstr("rewind-step = 6\n"));
  EXPECT_THAT(refusal(fmt::format("prune{} --rewind-epoch 2", kSmall)),
              AllOf(HasSubstr("--rewind-epoch"), HasSubstr("--epochs 2")));
}

}  // namespace
}  // namespace coppice::test
