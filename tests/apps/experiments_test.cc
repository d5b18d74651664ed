// Seeds, controls, branches, reproduce, report and export.

#include <filesystem>

#include "base/text.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

using ::testing::Not;

constexpr const char* kSmall =
    " --model lenet300 --epochs 2 --lr 0.02 --train-limit 48 --batch-size 8 --eval-limit 16";

class Experiments : public ProgramTest {
 protected:
  std::string prune(const std::string& out, const std::string& flags) const {
    return succeed(fmt::format("prune{} --out {} {}", kSmall, out, flags));
  }
  void expect_refusal(const std::string& arguments, const std::string& error) const {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(error));
  }
};

TEST_F(Experiments, EachSeedIsThePlainRunAndItsControlsShareItsMasksOrCounts) {
  prune("all", "--levels 2 --seeds 1,2 --controls reinit,random");
  prune("alone", "--levels 2 --seed 2");
  EXPECT_EQ(checksums("all/seed-2"), checksums("alone"));
  EXPECT_NE(checksums("all/seed-1"), checksums("alone"));
  const auto last = [&](const std::string& run, const std::string& file) {
    return content(fmt::format("all/{}/levels/02/{}", run, file));
  };
  EXPECT_TRUE(last("seed-2-reinit", "masks.safetensors") == last("seed-2", "masks.safetensors"));
  EXPECT_FALSE(last("seed-2-reinit", "model.safetensors") == last("seed-2", "model.safetensors"));
  EXPECT_FALSE(last("seed-2-random", "masks.safetensors") == last("seed-2", "masks.safetensors"));
  EXPECT_EQ(last("seed-2-random", "layers.csv"), last("seed-2", "layers.csv"));
  EXPECT_THAT(content("all/seed-2-reinit/metrics.jsonl"), Not(HasSubstr("\"level\":0")));

  const double one = 100 * std::stod(levels("all/seed-1").at(2).at("top1"));
  const double two = 100 * std::stod(levels("all/seed-2").at(2).at("top1"));
  const std::string curves = content("all/report/accuracy.csv");
  EXPECT_THAT(curves,
              HasSubstr(fmt::format("\"magnitude, rewound\",64.0000,{:.4f},{:.4f},{:.4f},2,",
                                    (one + two) / 2, std::min(one, two), std::max(one, two))));
  EXPECT_EQ(occurrences(curves, "\"same masks, reinitialised\""), 3);
  EXPECT_EQ(occurrences(curves, "\"random with the same counts, rewound\""), 3);
  EXPECT_EQ(occurrences(succeed("status all"), "3 levels are finished"), 6);
}

TEST_F(Experiments, AnExperimentResumesGrowsAndReproduces) {
  prune("all", "--levels 1 --controls reinit");
  expect_refusal(fmt::format("prune{} --seeds 1,2 --out all", kSmall), "Add --resume");
  expect_refusal("prune --resume all --lr 0.5", "--lr from 0.02 to 0.5");
  const std::string recipe = content("all/experiment.toml");
  expect_refusal("prune --resume all --data nowhere --seeds 3", "nowhere");
  EXPECT_EQ(content("all/experiment.toml"), recipe);
  succeed("prune --resume all --seeds 1,2 --levels 2");
  succeed("prune --branch all/seed-1/levels/02 --levels 3 --out all/mine");
  EXPECT_EQ(levels("all/seed-1-reinit").size(), 3);
  const std::string output = succeed("reproduce all --out again");
  EXPECT_EQ(occurrences(output, " match\n"), 10);
  EXPECT_THAT(output, AllOf(HasSubstr("all/mine is not among"), HasSubstr("12 of 16 levels")));
}

TEST_F(Experiments, ABranchWithTheSameOptionsHasItsParentsBits) {
  for (const std::string parallel : {"ddp", "fsdp"}) {
    prune(parallel, "--sparsities 0.3,0.6,0.9 --rewind-step 3 --ranks 3 --parallel " + parallel);
    const std::string output =
        succeed(fmt::format("prune --branch {}/levels/01 --out same{}", parallel, parallel));
    EXPECT_THAT(output, Not(HasSubstr("level 1 epoch")));
    EXPECT_EQ(checksums("same" + parallel), checksums(parallel));
  }
  succeed("prune --branch ddp/levels/01 --criterion lamp --sparsities 0.5 --out other");
  EXPECT_EQ(levels("other").at(2).at("remaining_weights"), "133100");
  expect_refusal("prune --branch ddp/levels/01 --seed 2 --out no", "--seed from 1 to 2");
  expect_refusal("prune --branch ddp/levels/03 --out no", "last level in its run's list");
  expect_refusal("prune --branch ddp/levels/03 --rate 0.5 --out no", "would end at level 3");
  expect_refusal("prune --resume other --branch ddp/levels/02", "cannot resume");
}

TEST_F(Experiments, ABranchFromPlainTrainingFindsItsRewindPointAgain) {
  succeed(fmt::format("train{} --out dense", kSmall));
  succeed("prune --branch dense/levels/00 --levels 1 --rewind-step 4 --out branch");
  prune("whole", "--levels 1 --rewind-step 4");
  EXPECT_EQ(checksums("branch"), checksums("whole"));

  succeed("prune --branch dense/levels/00 --levels 1 --between finetune --seed 7 --out tuned");
  expect_refusal("prune --branch tuned/levels/00 --between rewind", "has not kept step 0");
  succeed(fmt::format("train{} --when init --sparsity 0.5 --out sparse", kSmall));
  expect_refusal("prune --branch sparse/levels/00 --when end --levels 1 --rewind-step 3",
                 "has not kept step 3");
}

TEST_F(Experiments, ControlsOfDifferentTicketsAreDifferentCurves) {
  const std::string data = std::filesystem::absolute("data/fashion_mnist_sample");
  prune("half", "--sparsities 0.5 --controls reinit --data " + data);
  prune("tenth", "--sparsities 0.9 --controls reinit --data " + data);
  shell("mv tenth moved");
  succeed("report half moved");
  EXPECT_THAT(content("report/accuracy.csv"),
              AllOf(HasSubstr("reinitialised, ticket's sparsities [0.5]\",50.0000,"),
                    HasSubstr("reinitialised, ticket's sparsities [0.9]\",10.0000,")));
}

TEST_F(Experiments, ReproduceSaysWhatDiffers) {
  prune("run", "--levels 1");
  EXPECT_THAT(succeed("reproduce run"), HasSubstr("Compared 2 of 2 levels. Their bits match"));
  shell(
      R"(sed -i 's/"processor": "[^"]*"/"processor": "Z80"/; s/"version": "[^"]*"/"version": "0.0"/;
                   s/"checksum": "/&x/' run/manifest.json)");
  const Outcome outcome = run("reproduce run --lr 0.03");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output,
              AllOf(HasSubstr("DIFFER"), HasSubstr("machine: processor was Z80"),
                    HasSubstr("code: version was 0.0"), HasSubstr("data: checksum was x"),
                    HasSubstr("options: lr was 0.02, and is 0.03")));
  expect_refusal("reproduce nowhere", "has no finished level");
}

TEST_F(Experiments, TheLevelIsChosenOnValidationImagesThatAreNotTrainedOn) {
  const std::string output = prune("run", "--levels 2 --train-limit 100 --validation 0.2");
  EXPECT_THAT(output, AllOf(HasSubstr("80 training and 16 test"), HasSubstr("20 more are kept")));
  EXPECT_TRUE(levels("run").at(2).contains("validation_top1"));
  // By the test images level 2 would match, and by the validation images only level 1 does.
  shell(R"(awk -F, -v OFS=, 'NR > 1 { $6 = 0.9; $10 = $1 == 2 ? 0.7 : 0.8 - $1 / 200 } 1' \
           run/levels.csv > edited && mv edited run/levels.csv)");
  EXPECT_THAT(succeed("report run"), HasSubstr("level 1, with 80.00% of the weights"));
  EXPECT_THAT(succeed("report run --within 0.4"), HasSubstr("no pruned level"));
}

TEST_F(Experiments, TheReportIsWholeOfflineAndKeepsTextAsText) {
  prune("'<b>&'", "--levels 1");
  const std::string page = content("<b>&/report.html");
  EXPECT_THAT(
      page, AllOf(HasSubstr("&#60;b&#62;&#38;"), Not(HasSubstr("<b>&<")), Not(HasSubstr("<script")),
                  Not(HasSubstr("src=")), Not(HasSubstr("href=\"http"))));
  EXPECT_THAT(page, AllOf(HasSubstr("machine.processor"), HasSubstr("rate = 0.2")));
  for (const char* plot :
       {"accuracy", "density", "training-loss", "training-accuracy", "flops", "time"}) {
    EXPECT_THAT(page, HasSubstr(content(fmt::format("<b>&/report/{}.svg", plot))));
    EXPECT_THAT(content(fmt::format("<b>&/report/{}.csv", plot)),
                HasSubstr(",least,most,runs,deviation\n"));
  }
}

TEST_F(Experiments, AReportComparesRunsFinishedOrNotAndOverwritesOnlyReports) {
  prune("a", "--levels 1");
  prune("b", "--levels 1 --lr 0.01");
  shell("rm b/levels.csv; printf '{\"kind\":\"epoch\",\"train_loss\"' >> b/metrics.jsonl");
  EXPECT_THAT(succeed("report a b --page both.html"),
              HasSubstr("magnitude, rewound, lr 0.01: no level is finished yet"));
  EXPECT_THAT(content("both.html"), HasSubstr("b is unfinished: 0 of 2 levels"));
  EXPECT_THAT(content("both/training-loss.csv"), HasSubstr("lr 0.01: level 1, unfinished"));
  shell("echo mine > mine.html; sed -i '3s/,0\\./,x/' a/levels.csv");
  expect_refusal("report b --page mine.html", "is not overwritten");
  shell("mkdir plots; echo mine > plots/accuracy.csv");
  expect_refusal("report b --page plots.html", "is not overwritten");
  expect_refusal("report a", "a/levels.csv:3: 'x");
  expect_refusal("report nowhere", "holds no run");
}

TEST_F(Experiments, VersionOneOfTheFoldersIsReported) {
  std::filesystem::copy("tests/apps/run_folder_v1", path("run"),
                        std::filesystem::copy_options::recursive);
  std::filesystem::copy("tests/apps/experiment_v1", path("experiment"),
                        std::filesystem::copy_options::recursive);
  EXPECT_THAT(succeed("report run"), HasSubstr("top-1 with 100.00% of the weights"));
  EXPECT_THAT(succeed("report experiment"), HasSubstr("on the validation images"));
  EXPECT_THAT(content("experiment/report/flops.csv"), HasSubstr(",50.0000,50.0000,"));

  const std::string page = content("experiment/report.html");
  shell(R"(cd experiment/seed-1; sed -i 's/,/;/g; s/[.]/,/g; s/$/\r/; 1i Results' levels.csv
           sed -i 's/235200/2.352E+05/; $a Total,266200,133100,3' levels/01/layers.csv)");
  succeed("report experiment");
  EXPECT_TRUE(content("experiment/report.html") == page) << "as a spreadsheet saved them";
}

TEST_F(Experiments, ANewerVersionOfEitherFolderIsRefused) {
  std::filesystem::copy("tests/apps/experiment_v1", path("experiment"),
                        std::filesystem::copy_options::recursive);
  shell(R"(cd experiment; sed -i 's/^format = 1/format = 2/' experiment.toml
           sed -i 's/"format": *1/"format": 2/' seed-1/manifest.json)");
  expect_refusal("prune --resume experiment", "newer Coppice");
  expect_refusal("report experiment/seed-1", "newer Coppice");
  expect_refusal("reproduce experiment/seed-1", "newer Coppice");
  expect_refusal("prune --resume experiment/seed-1", "newer Coppice");
  expect_refusal("prune --branch experiment/seed-1/levels/00 --rate 0.5", "newer Coppice");
}

TEST_F(Experiments, EveryExportedFormLoadsWithItsMasks) {
  prune("run", "--sparsities 0.9");
  const auto go_on_from = [&](const std::string& out, const std::string& flags) {
    succeed(fmt::format("train{} {} --out {}", kSmall, flags, out));
    return checksums(out);
  };
  const auto expected = go_on_from("level", "--weights run/levels/01/model.safetensors");
  for (const std::string form : {"pytorch", "compact", "plain"}) {
    succeed(fmt::format("export run/levels/01 {}.safetensors --form {}", form, form));
    const std::string masks = form == "plain" ? " --masks pytorch.safetensors" : "";
    EXPECT_EQ(go_on_from(form, fmt::format("--weights {}.safetensors{}", form, masks)), expected);
  }
  // A tenth of the values, and one bit for each 32.
  EXPECT_LT(content("compact.safetensors").size(), content("plain.safetensors").size() * 0.14);
  expect_refusal("export run/levels/00 plain.safetensors", "is not overwritten");
}

}  // namespace
}  // namespace coppice::test
