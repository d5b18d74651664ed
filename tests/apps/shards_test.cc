#include "base/text.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

// The model has batch norm and dropout. An epoch's last batch has three images, so some shards are
// empty, and with them whole ranks.
constexpr const char* kJob =
    "prune --levels 1 --epochs 2 --rewind-step 1 --train-limit 13 --batch-size 5 --eval-limit 17 "
    "--augment crop-flip --threads 1 --bucket-mb 0.01 ";

class Shards : public ProgramTest {
 protected:
  Shards() : ProgramTest("apps/examples/own_model") {}

  // levels.csv, less the times.
  std::vector<Row> figures(const std::string& flags) {
    const std::string run = std::to_string(++runs_);
    succeed(fmt::format("{}{} --out {}", kJob, flags, run));
    EXPECT_EQ(occurrences(content(run + "/metrics.jsonl"), "\"at_baseline\":true"), 2) << flags;
    std::vector<Row> rows = levels(run);
    for (Row& row : rows) row.erase("seconds");
    return rows;
  }

  // The dense level's weights of two runs, counted from 1.
  bool are_close(int first, int second, double tolerance) {
    Runtime runtime(cpu_device());
    const auto load = [&](int run) {
      return load_safetensors(runtime, path(fmt::format("{}/levels/00/model.safetensors", run)));
    };
    const NamedTensors others = load(second);
    return std::ranges::all_of(load(first), [&](const auto& entry) {
      return static_cast<bool>(is_close(entry.second, others.at(entry.first), tolerance));
    });
  }

 private:
  int runs_ = 0;
};

TEST_F(Shards, GiveTheSameFiguresOnOneToFourRanks) {
  const std::vector<Row> alone = figures("--shards 4 --ranks 1");
  EXPECT_EQ(figures("--shards 4 --ranks 2 --transport tcp"), alone);
  EXPECT_EQ(figures("--shards 4 --ranks 3 --capture"), alone);
  EXPECT_EQ(figures("--shards 4 --ranks 4 --bucket-mb 9"), alone);
  EXPECT_NE(figures("--shards 3 --ranks 1"), alone);
}

TEST_F(Shards, KeepTheBitsOfBf16AdamWithUnevenOwners) {
  const std::string job = "--shards 7 --precision bf16 --optimizer adam --lr 0.001 --ranks ";
  const std::vector<Row> alone = figures(job + "1 --capture");
  for (const char* ranks : {"2", "3", "4 --capture"}) EXPECT_EQ(figures(job + ranks), alone);
}

TEST_F(Shards, KeepTheBitsOfMixedImagesAndLabels) {
  const std::string job = "--shards 3 --mixup-alpha 0.4 --cutmix-alpha 1 --ranks ";
  EXPECT_EQ(figures(job + "2 --capture"), figures(job + "1"));
}

TEST_F(Shards, KeepTheBitsOfBroadcastBuffers) {
  const std::vector<Row> alone = figures("--shards 3 --buffers broadcast --ranks 1");
  EXPECT_EQ(figures("--shards 3 --buffers broadcast --ranks 2"), alone);
  EXPECT_NE(figures("--shards 3 --ranks 1"), alone);
}

TEST_F(Shards, AccumulationIsTheSameStepInAnotherOrder) {
  figures("--ranks 4");
  const std::vector<Row> accumulated = figures("--ranks 2 --accumulate 2");
  EXPECT_EQ(figures("--ranks 2 --accumulate 2 --capture"), accumulated);
  figures("--ranks 2");
  EXPECT_TRUE(are_close(1, 2, 1e-5));
  EXPECT_FALSE(are_close(1, 4, 1e-3)) << "norms over other shards should differ";
}

TEST_F(Shards, SyncBatchNormTrainsAsOneRankDoes) {
  figures("--ranks 1");
  const std::vector<Row> eager = figures("--ranks 4 --sync-bn");
  EXPECT_EQ(figures("--ranks 4 --sync-bn --capture"), eager);
  figures("--ranks 2 --sync-bn --precision bf16");
  figures("--ranks 2");
  EXPECT_TRUE(are_close(1, 2, 1e-5));
  EXPECT_TRUE(are_close(1, 4, 1.0 / 128));
  EXPECT_FALSE(are_close(1, 5, 1e-3));
}

TEST_F(Shards, CompressionOnlyRoundsTheGradients) {
  const std::vector<Row> exact = figures("--ranks 3");
  const std::vector<Row> compressed = figures("--ranks 3 --compress bf16");
  EXPECT_EQ(figures("--ranks 3 --compress bf16 --capture"), compressed);
  EXPECT_NE(compressed, exact);
  EXPECT_TRUE(are_close(1, 2, 1.0 / 256));
}

TEST_F(Shards, RefuseByNameWhatCannotKeepTheBits) {
  for (const std::string flag : {"--batch-size-per-rank 4", "--accumulate 2", "--compress bf16",
                                 "--sync-bn", "--time-convolutions", "--ranks 5"}) {
    const Outcome outcome = run("train --shards 4 " + flag);
    EXPECT_EQ(outcome.status, 2) << flag;
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr(flag.substr(0, flag.find(' '))), HasSubstr("--shards")));
  }
}

}  // namespace
}  // namespace coppice::test
