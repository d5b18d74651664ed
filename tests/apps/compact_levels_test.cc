// All that reads a level gives the same from one that --compact has stored.

#include "base/file.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "base/text.h"
#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

class CompactLevels : public SmallJobs {
 protected:
  void prune_both(const std::string& flags) const {
    prune("plain", flags);
    prune("compact", flags + " --compact");
  }
  // Runs the command for each, with @ for its folder, and compares a file that it writes.
  void expect_the_same(const std::string& command, const std::string& file) const {
    const auto of = [](const std::string& text, const char* form) {
      return join(split(text, '@'), form);
    };
    for (const char* form : {"plain", "compact"}) succeed(of(command, form));
    EXPECT_TRUE(content(of(file, "plain")) == content(of(file, "compact"))) << command;
  }
};

TEST_F(CompactLevels, AreSmallAndServeAsPlainOnesDo) {
  prune_both("--sparsities 0.9 --model-ema");
  const std::string level = content("compact/levels/01/model.safetensors");
  EXPECT_LT(level.size(), content("plain/levels/01/model.safetensors").size() * 0.14);
  EXPECT_EQ(checksums("compact").at(1), sha256(level));
  EXPECT_FALSE(is_there(path("compact/levels/01/masks.safetensors")));

  expect_the_same("export @/levels/01 @.safetensors", "@.safetensors");
  expect_the_same("export @/levels/01/model_ema.safetensors @.pth --form pytorch", "@.pth");
  expect_the_same("export @/levels/01 @.onnx", "@.onnx");
  expect_the_same("eval --weights @/levels/01 --predictions @.csv", "@.csv");
  add_images("photos", {"a"}, 0, {28, 28});
  expect_the_same("predict photos --weights @/levels/01 --predictions @-2.csv", "@-2.csv");
  expect_the_same("prune --branch @/levels/01 --sparsities 0.95 --no-compact --out @-branch",
                  "@-branch/levels/02/model.safetensors");
  int number = 0;
  for (const char* flags : {"--weights @/levels/01 --levels 1", "--masks @/levels/01 --levels 1",
                            "--like @", "--masks-of @"}) {
    ++number;
    expect_the_same(fmt::format("prune{} {} --out @-{}", kSmall, flags, number),
                    fmt::format("@-{}/levels/01/model.safetensors", number));
  }
}

TEST_F(CompactLevels, OfCutConvolutionsUnderFsdpHaveControlsToo) {
  prune_both(
      "--model resnet20 --epochs 1 --train-limit 8 --flops 0.5 --parallel fsdp --ranks 2 "
      "--controls reinit,random");
  for (const char* run : {"seed-1", "seed-1-reinit", "seed-1-random"}) {
    const std::string file = fmt::format("@-{}.safetensors", run);
    expect_the_same(fmt::format("export @/{}/levels/01 {} --form full-size", run, file), file);
  }
}

TEST_F(CompactLevels, MayBeginWithAResumeAndAreReproduced) {
  prune("run", "--levels 1");
  succeed("prune --resume run --levels 2 --compact");
  succeed("prune --resume run --levels 3");
  EXPECT_FALSE(is_there(path("run/levels/03/masks.safetensors")));
  EXPECT_THAT(succeed("reproduce run"), HasSubstr("Compared 4 of 4 levels. Their bits match"));
  EXPECT_EQ(run("reproduce run --lr 0.01 --levels 0").status, 1);
}

}  // namespace
}  // namespace coppice::test
