#include <filesystem>

#include "base/text.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

// An epoch's last batch has two images in training and one in evaluation, so some ranks have none.
constexpr const char* kShort = " --epochs 1 --train-limit 9 --batch-size 4 --eval-limit 5";

class FsdpCommand : public ProgramTest {
 protected:
  void expect_close(const std::string& actual, const std::string& expected) {
    const NamedTensors tensors = load_safetensors(runtime_, path(actual));
    for (const auto& [name, tensor] : load_safetensors(runtime_, path(expected))) {
      EXPECT_TRUE(is_close(tensors.at(name), tensor, 1e-6)) << name;
    }
  }

  Runtime runtime_{cpu_device()};
};

// Two terms have only one sum, so on two ranks even the bits agree, while no layer runs sparse.
TEST_F(FsdpCommand, WritesTheVeryFilesThatDdpDoes) {
  const std::string job = fmt::format(
      "prune --model vit_mini_4 --optimizer adamw --levels 1 --rewind-step 1 --ranks 2 --model-ema "
      "--model-ema-steps 1 --threads 1{}",
      kShort);
  succeed(job + " --out ddp");
  succeed(job + " --out fsdp --parallel fsdp --checkpoint-activations --capture");
  ASSERT_EQ(checksums("ddp").size(), 2);
  EXPECT_EQ(checksums("fsdp"), checksums("ddp"));
  for (const char* name : {"masks", "model_ema"}) {
    const std::string file = fmt::format("/levels/01/{}.safetensors", name);
    EXPECT_TRUE(content("fsdp" + file) == content("ddp" + file)) << name;
  }
  for (const char* column : {"remaining_weights", "eval_loss"}) {
    EXPECT_EQ(levels("fsdp")[1][column], levels("ddp")[1][column]);
  }
  EXPECT_EQ(occurrences(content("fsdp/metrics.jsonl"), "\"at_baseline\":true"), 2);

  succeed("eval --weights fsdp/levels/01/model.safetensors --ranks 3 --predictions sharded.csv");
  succeed("eval --weights ddp/levels/01/model.safetensors --ranks 3 --predictions whole.csv");
  EXPECT_EQ(content("sharded.csv"), content("whole.csv"));
}

TEST_F(FsdpCommand, CheckpointingActivationsChangesNoBitUnderDdp) {
  const std::string job = fmt::format("train --ranks 2 --precision bf16{}", kShort);
  succeed(job + " --out plain");
  succeed(job + " --out checkpointed --checkpoint-activations --capture");
  EXPECT_EQ(checksums("checkpointed"), checksums("plain"));
}

TEST_F(FsdpCommand, SharesNormStatisticsAsDdpDoes) {
  const std::string job = fmt::format("train --ranks 2 --sync-bn{}", kShort);
  succeed(job + " --out ddp");
  succeed(job + " --out fsdp --parallel fsdp --checkpoint-activations");
  EXPECT_EQ(checksums("fsdp"), checksums("ddp"));
}

TEST_F(FsdpCommand, ClipsAndAccumulatesAsOneProcessDoes) {
  const std::string job = fmt::format("train --model lenet300 --clip-grad-norm 0.5{}", kShort);
  succeed(job + " --ranks 1 --out one");
  succeed(job + " --ranks 3 --parallel fsdp --fsdp-unit-size 20000 --accumulate 2 --out three");
  expect_close("three/levels/00/model.safetensors", "one/levels/00/model.safetensors");
}

TEST_F(FsdpCommand, ResumesExactlyAndOnAnotherNumberOfRanks) {
  const std::string job = fmt::format(
      "prune --model lenet300 --parallel fsdp --lr 0.02 --rewind-step 1 --ranks 3{}", kShort);
  succeed(job + " --levels 2 --out whole");
  succeed(job + " --levels 1 --out same");
  std::filesystem::copy(path("same"), path("other"), std::filesystem::copy_options::recursive);
  succeed("prune --resume --out same --levels 2");
  EXPECT_EQ(checksums("same"), checksums("whole"));

  EXPECT_THAT(succeed("prune --resume --out other --levels 2 --ranks 2"), HasSubstr("Resuming"));
  EXPECT_TRUE(content("other/levels/02/masks.safetensors") ==
              content("whole/levels/02/masks.safetensors"));
  expect_close("other/levels/02/model.safetensors", "whole/levels/02/model.safetensors");
}

TEST_F(FsdpCommand, LoadsTimmsNamesWithAnotherHeadIntoItsSlices) {
  NamedTensors timm;
  const auto add = [&](const std::string& name, const Shape& shape) {
    timm[name] = hashed_parameter(runtime_, name, shape);
  };
  const auto add_layer = [&](const std::string& layer, const Shape& weight) {
    add(layer + ".weight", weight);
    add(layer + ".bias", {weight[0]});
  };
  add("cls_token", {1, 1, 128});
  add("pos_embed", {1, 50, 128});
  add_layer("patch_embed.proj", {128, 1, 4, 4});
  add_layer("norm", {128});
  add_layer("head", {7, 128});
  for (int i = 0; i < 6; ++i) {
    const std::string block = fmt::format("blocks.{}", i);
    for (const char* norm : {".norm1", ".norm2"}) add_layer(block + norm, {128});
    add_layer(block + ".attn.qkv", {384, 128});
    add_layer(block + ".attn.proj", {128, 128});
    add_layer(block + ".mlp.fc1", {256, 128});
    add_layer(block + ".mlp.fc2", {128, 256});
  }
  save_safetensors(path("timm"), timm);
  EXPECT_THAT(
      succeed(fmt::format(
          "train --model vit_mini_4 --weights timm --parallel fsdp --ranks 2 --lr 0 --out run{}",
          kShort)),
      HasSubstr("a new heads.head is trained"));
  const NamedTensors saved = load_safetensors(runtime_, path("run/levels/00/model.safetensors"));
  EXPECT_TRUE(is_close(saved.at("conv_proj.weight"), timm.at("patch_embed.proj.weight"), 0));
  EXPECT_TRUE(is_close(saved.at("encoder.layers.encoder_layer_5.mlp.3.weight"),
                       timm.at("blocks.5.mlp.fc2.weight"), 0));
}

TEST_F(FsdpCommand, RefusesTheOtherKindsFlagsByName) {
  for (const std::string flags :
       {"--shards 2 --parallel fsdp", "--compress bf16 --parallel fsdp", "--fsdp-reduction bf16"}) {
    const Outcome outcome = run("train --ranks 2 " + flags);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, HasSubstr(flags.substr(0, flags.find(' ')) + ": does not apply"));
  }
}

}  // namespace
}  // namespace coppice::test
