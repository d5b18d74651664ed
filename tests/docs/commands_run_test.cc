#include <filesystem>

#include "base/text.h"
#include "tests/data/formats/samples.h"
#include "tests/docs/page_commands.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

class Manual : public ProgramTest {
 protected:
  // Runs a page's commands in order, in one folder. A new run gets `shorter` too.
  void follow(const std::string& page, const std::string& shorter) {
    for (const std::string& command : commands_in(page)) {
      const auto has = [&](const char* part) { return command.find(part) != std::string::npos; };
      if (has("--recipe")) continue;  // Those need whole data sets.
      const bool is_new_run = command.starts_with("prune") && !has("--resume") && !has("--branch");
      succeed(is_new_run ? command + shorter : command);
    }
  }
};

constexpr const char* kTiny = " --model lenet300 --epochs 1 --train-limit 32 --eval-limit 16";

TEST_F(Manual, TheCommandsOfTheReadmeAndTheTutorialRun) {
  Files photos;
  for (int i = 0; i < 8; ++i) {
    photos[fmt::format("{}{}{}.jpg", i < 4 ? "train" : "val", i % 2 ? "/cat/" : "/dog/", i)] =
        photo({40, 48}, i);
  }
  write_files(path("my-photos"), photos);
  shell("cp -r my-photos/train other; mv other/cat other/fox");
  // A small model of other classes stands in for the published one.
  succeed(
      "train --model lenet300 --epochs 1 --data other --train-crop-size 4 --lr 0.01 --out first");
  shell("mkdir timm; cp -r first/levels/00 timm/resnet18.a1_in1k");
  follow("README.md", fmt::format("{} --ranks 1 --train-crop-size 4", kTiny));
  EXPECT_TRUE(std::filesystem::exists(path("mine.onnx")));

  shell("rm -r runs mine.onnx");
  follow("docs/tutorial.md", fmt::format("{} --ranks 1", kTiny));
  EXPECT_EQ(levels("runs/taylor").size(), 3);
  EXPECT_EQ(checksums("runs/taylor")[0], checksums("runs/mine")[0]);
  EXPECT_TRUE(std::filesystem::exists(path("mine.onnx")));

  follow("docs/shipping.md", "");
  EXPECT_EQ(content("level2.onnx"), content("mine.onnx"));
  follow("docs/channels.md", fmt::format("{} --ranks 1", kTiny));
  EXPECT_EQ(levels("runs/cut-sparse").size(), 4);
}

TEST_F(Manual, ResumingAndThenTheExperimentsRun) {
  follow("docs/resume.md", fmt::format("{} --ranks 1", kTiny));
  EXPECT_EQ(levels("runs/sweep").size(), 16);
  follow("docs/experiments.md", fmt::format("{} --ranks 1 --levels 1", kTiny));
  EXPECT_EQ(levels("runs/tickets/seed-3-random").size(), 2);
  EXPECT_THAT(content("methods.html"), HasSubstr("lamp"));
  EXPECT_TRUE(std::filesystem::exists(path("small.safetensors")));
}

}  // namespace
}  // namespace coppice::test
