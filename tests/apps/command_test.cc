#include <filesystem>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

using Command = ProgramTest;

constexpr const char* kQuick = " --model lenet300 --epochs 1 --train-limit 16 --eval-limit 16";

TEST_F(Command, BadInputIsRefusedOnceAndBeforeAnyRunFolder) {
  replace_file(path("file"), "not weights");
  replace_file(path("typo.toml"), "lr = 0.1\nepocs = 2\n");
  ASSERT_EQ(
      shell(
          "mkdir empty cut; for f in train t10k; do "
          "printf '\\0\\0\\10\\3\\0\\0\\0\\2\\0\\0\\0\\1\\0\\0\\0\\1x' > cut/$f-images-idx3-ubyte; "
          "printf '\\0\\0\\10\\1\\0\\0\\0\\2\\0\\1' > cut/$f-labels-idx1-ubyte; done")
          .status,
      0);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"prun", "Did you mean prune?"},
      {"prune --level 3", "Did you mean --levels?"},
      {"prune --rate 20", "--rate: 20 is out of range"},
      {"prune --model resnet21", "Did you mean resnet20?"},
      {"prune --rewind-step 141", "only 141 steps"},
      {"prune --recipe typo.toml", "typo.toml:2: epocs: no such key. Did you mean epochs?"},
      {"prune --data absent", "absent"},
      {"prune --data empty", "empty: holds no class folders, table of labels, IDX files"},
      {"prune --data cut", "cut/train-images-idx3-ubyte"},
      {"prune --mean 0.1 0.2", "mean"},
      {"prune --weights file", "file: "},
      {"prune --out file/run", "file/run: cannot create the run folder"},
      {"prune --devices 7", "--devices"},
      {"train --levels 2", "--levels: is not a flag of 'train'"},
      {"eval", "--weights is missing"},
  };
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(message));
    EXPECT_EQ(occurrences(outcome.output, "\n"), 1) << outcome.output;
  }
  EXPECT_FALSE(std::filesystem::exists(path("runs")));
}

TEST_F(Command, EachRunGetsAFreshFolderAndNoneIsOverwritten) {
  const std::string train = fmt::format("train --ranks 1{}", kQuick);
  succeed(train);
  succeed(train);
  EXPECT_EQ(shell("ls runs/*/levels.csv | wc -l").output, "2\n");

  succeed(train + " --out kept");
  const std::string before = content("kept/levels.csv");
  const Outcome again = run(train + " --out kept --seed 2");
  EXPECT_EQ(again.status, 2);
  EXPECT_THAT(again.output, HasSubstr("never overwritten"));
  EXPECT_EQ(content("kept/levels.csv"), before);

  const Outcome misfit = run("eval --model resnet20 --weights kept/levels/00/model.safetensors");
  EXPECT_EQ(misfit.status, 2);
  EXPECT_THAT(misfit.output, HasSubstr("does not fit the model"));
}

TEST_F(Command, RelativePathsMeanTheUsersFolderUnderBazelRun) {
  const Outcome outcome = shell(fmt::format(
      "mkdir home; BUILD_WORKING_DIRECTORY=$PWD/home \"$COPPICE\" train --out 'my \"run\"'{}",
      kQuick));
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_EQ(levels("home/my \"run\"").size(), 1);
  EXPECT_EQ(content("home/my \"run\"/logs/run.log"), outcome.output);
}

TEST_F(Command, AKilledRankEndsTheJobWithAMessageAndNoProcessIsLeft) {
  const Outcome outcome = shell(R"sh(
      "$COPPICE" train --model lenet300 --epochs 100000 --log-every 1 --out run & job=$!
      until [ -s run/metrics.jsonl ] || ! kill -0 $job; do sleep 0.05; done
      ranks=$(grep -ls "^PPid:.$job\$" /proc/[0-9]*/status | cut -d/ -f3)
      for rank in $ranks; do grep -qz '^RANK=1$' /proc/$rank/environ && kill -9 $rank; done
      wait $job; echo "status $?"
      for rank in $ranks; do [ -e /proc/$rank ] && echo "left $rank" || echo gone; done)sh");
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("rank 1"), HasSubstr("SIGKILL"),
                                    HasSubstr("status 137\ngone\ngone\n")));
}

TEST_F(Command, ABrokenPipeDoesNotEndARun) {
  shell(fmt::format(R"("$COPPICE" prune --levels 1 --out run{} | true)", kQuick));
  EXPECT_EQ(levels("run").size(), 2);
}

TEST_F(Command, ALossThatIsNotFiniteStopsTheRun) {
  const Outcome outcome = run(fmt::format("train --out run{} --lr 1e9 --epochs 20", kQuick));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("not finite"), HasSubstr("--lr")));
  EXPECT_FALSE(std::filesystem::exists(path("run/levels.csv")));
}

TEST_F(Command, AFailureBeforeTheFirstStepLeavesTheFolderFree) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer writes a file before main(), which the limit forbids";
#endif
  const std::string train = fmt::format("train --ranks 1 --out run{}", kQuick);
  // No file may grow, so the manifest cannot be written.
  const Outcome outcome = shell("ulimit -f 0; \"$COPPICE\" " + train);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("run/manifest.json: cannot write"));
  succeed(train);
}

TEST_F(Command, SteadyStepsAskTheSystemForNoMemory) {
  EXPECT_THAT(succeed("bench step --batch-size 8 --image-size 16 --steps 3 --sparsity 0.5 --json"),
              AllOf(HasSubstr("\"images_per_second\":"),
                    HasSubstr("\"steady_state_system_allocations\":0,")));
}

TEST_F(Command, DoctorPassesItsChecks) { EXPECT_EQ(occurrences(succeed("doctor"), "\n  ok  "), 4); }

TEST_F(Command, HelpListsCommandsFlagsAndDefaults) {
  EXPECT_THAT(succeed("--help"), HasSubstr("bench step"));
  EXPECT_THAT(succeed("prune --help"),
              AllOf(HasSubstr("--rewind-step K"), HasSubstr("(default: resnet20)")));
}

TEST_F(Command, EveryCommandsHelpHasAnExample) {
  const std::vector<std::string> lines = split(succeed("--help"), '\n');
  int commands = 0;
  for (const std::string& line : lines) {
    if (!line.starts_with("  ")) continue;
    const std::string name = line.substr(2, line.find("  ", 2) - 2);
    EXPECT_THAT(succeed(name + " --help"), HasSubstr("\nExample: coppice " + name + ' '));
    ++commands;
  }
  EXPECT_GE(commands, 13);
}

TEST_F(Command, VersionGivesTheCommitAndTheBackEnds) {
  EXPECT_THAT(succeed("--version"),
              ::testing::MatchesRegex("Coppice [0-9]+[.][0-9]+[.][0-9]+\n"
                                      "commit +(not recorded|[0-9a-f]{12,}(-dirty)?)\n"
                                      "back ends +cpu [(]oneDNN [0-9.]+[)].*\n"
                                      "transports +shm, tcp.*\n"));
}

TEST_F(Command, APipeGetsPlainLinesAndATerminalNoColour) {
  const std::string train = fmt::format("train{} --train-limit 6000 --batch-size 16", kQuick);
  EXPECT_EQ(succeed(train).find_first_of("\r\x1b"), std::string::npos);

  const Outcome terminal =
      shell(fmt::format(R"(NO_COLOR=1 TERM=xterm script -qec "'$COPPICE' {}" /dev/null)", train));
  if (terminal.status == 127) GTEST_SKIP() << "there is no `script` to make a terminal";
  EXPECT_EQ(terminal.status, 0) << terminal.output;
  // The progress bar erases its line, and there is no other escape sequence.
  EXPECT_GT(occurrences(terminal.output, "\x1b[K"), 0);
  EXPECT_EQ(occurrences(terminal.output, "\x1b"), occurrences(terminal.output, "\x1b[K"));
}

class OwnModel : public ProgramTest {
 protected:
  OwnModel() : ProgramTest("apps/examples/own_model") {}
};

TEST_F(OwnModel, IsTheReadmesExample) {
  EXPECT_THAT(read_file("README.md", 1 << 20),
              HasSubstr("```cpp\n" + read_file("apps/examples/own_model.cc", 1 << 20) + "```\n"));
}

TEST_F(OwnModel, LearnsAndIsPrunedOnTwoRanksWithDropoutCaptured) {
  const std::string job =
      "prune --levels 1 --epochs 1 --train-limit 1000 --batch-size 32 --eval-limit 200";
  succeed(job + " --out eager");
  succeed(job + " --out captured --capture");
  EXPECT_GT(std::stod(levels("eager").at(1).at("top1")), 0.6);
  EXPECT_EQ(checksums("captured"), checksums("eager"));
}

// Its recipe, read from the folder, sets the model, the normalisation and the images to count.
TEST_F(OwnModel, OpensARunFolderOfFormatOne) {
  const std::string stored = std::filesystem::absolute("tests/apps/run_folder_v1");
  ASSERT_EQ(shell(fmt::format("cp -RL '{}' old", stored)).status, 0);
  const Row row = levels("old").at(0);
  EXPECT_THAT(succeed("eval --weights old/levels/00/model.safetensors"),
              HasSubstr(fmt::format("top-1 {:.2f}%", 100 * std::stod(row.at("top1")))));
  succeed("train --recipe old/recipe.toml --out new");
  EXPECT_NEAR(std::stod(levels("new").at(0).at("train_loss")), std::stod(row.at("train_loss")),
              1e-3);
}

}  // namespace
}  // namespace coppice::test
