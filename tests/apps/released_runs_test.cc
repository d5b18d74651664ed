// What earlier releases stored. stopped_run_v1 is this, stopped in level 1, with its images:
//   own_model prune --data set --levels 2 --rate 0.5 --epochs 6 --batch-size 4 --ranks 1
// Undisturbed, it had the figures below. card_v1.safetensors is an export of its level 1.

#include <filesystem>

#include "base/sha256.h"
#include "base/text.h"
#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

class ReleasedRuns : public SmallJobs {
 protected:
  ReleasedRuns() : SmallJobs("apps/examples/own_model") {
    const std::string stored = std::filesystem::absolute("tests/apps");
    shell(fmt::format("cp -RL '{}'/stopped_run_v1/* '{}'/card_v1.safetensors .", stored, stored));
  }
};

TEST_F(ReleasedRuns, AStoppedOneResumes) {
  EXPECT_THAT(succeed("prune --resume run --data set"), HasSubstr("in level 1 epoch 2/6"));
  EXPECT_EQ(remaining("run", 2), "1276");
  EXPECT_NEAR(std::stod(levels("run").at(2).at("eval_loss")), 0.534186, 1e-3);
  succeed("prune --resume run --levels 3");
}

TEST_F(ReleasedRuns, ALevelIsDescribedByItsRunAndSoIsItsExport) {
  succeed("export run/levels/00 m.safetensors");
  EXPECT_THAT(score("--weights m.safetensors --data set/val"), HasSubstr("loss 0.4592"));
  shell("cp -r set/val renamed; mv renamed/dark renamed/night");
  for (const std::string weights : {"m.safetensors", "run/levels/00"}) {
    EXPECT_THAT(refusal("eval --data renamed --weights " + weights),
                HasSubstr("kept only their checksum"));
  }
  succeed("prune --branch run/levels/00 --data set --out branch");
  EXPECT_NEAR(std::stod(levels("branch").at(2).at("eval_loss")), 0.534186, 1e-3);
}

TEST_F(ReleasedRuns, LevelsWithNoCardAreReproduced) {
  succeed("prune --recipe run/recipe.toml --data set --levels 0 --out new");
  save_without_card("new/levels/00/model.safetensors", "new/levels/00/model.safetensors");
  shell(fmt::format("sed -i s/{}/{}/ new/levels.csv", checksums("new").at(0),
                    sha256(content("new/levels/00/model.safetensors"))));
  EXPECT_THAT(succeed("reproduce new"), HasSubstr("Their bits match"));
}

TEST_F(ReleasedRuns, TheirFirstWeightsStayBare) {
  save_without_card("card_v1.safetensors", "half.safetensors");
  shell("echo 'weights = \"half.safetensors\"' >> run/recipe.toml");
  succeed("train --recipe run/recipe.toml --data set --out again");
  EXPECT_EQ(remaining("again", 0), "5104");
}

TEST_F(ReleasedRuns, VersionOneOfTheCardIsRead) {
  EXPECT_THAT(succeed("eval --weights card_v1.safetensors --data set/val"),
              AllOf(HasSubstr("Classes: dark, light"),
                    HasSubstr("2,552 of 5,104 weights are pruned"), HasSubstr("loss 0.4341")));
}

}  // namespace
}  // namespace coppice::test
