// apps/examples/unet.cc and gpt.cc.

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tensor/types/random.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

class Example : public ProgramTest {
 protected:
  using ProgramTest::ProgramTest;

  double figure(const std::string& run, int level, const char* column) const {
    return std::stod(levels(run).at(level).at(column));
  }

  // Leaves levels 0 and 1 in "whole". The other run stops between them, and has another rank.
  void expect_to_resume_to_the_same_bits(const std::string& job) const {
    succeed(job + " --shards 2 --ranks 1 --levels 1 --out whole");
    succeed(job + " --shards 2 --ranks 2 --levels 0 --out run");
    succeed("prune --resume run --levels 1");
    EXPECT_EQ(checksums("run"), checksums("whole"));
  }

  NamedTensors pruned_weights() {
    return load_safetensors(runtime_, path("whole/levels/01/model.safetensors"));
  }

  Runtime runtime_{cpu_device()};
};

struct UNetExample : Example {
  UNetExample() : Example("apps/examples/unet") {}
};

TEST_F(UNetExample, LearnsLosesChannelsAndResumes) {
  expect_to_resume_to_the_same_bits("prune --epochs 1 --lr 0.005 --pattern channels");
  // Background alone is right on 81% of the pixels.
  EXPECT_GT(figure("whole", 0, "pixel_accuracy"), 0.85);
  EXPECT_GT(figure("whole", 1, "pixel_accuracy"), 0.85);
  const NamedTensors weights = pruned_weights();
  EXPECT_LT(weights.at("grow2.weight").count(), 64 * 32 * 2 * 2);
  EXPECT_EQ(weights.at("head.weight").size(0), 3);
}

struct GptExample : Example {
  GptExample() : Example("apps/examples/gpt") {}
};

// Each letter is drawn from four and written twice. Seeing ahead would take the loss to 0, and
// ignoring the text would leave it at log(4).
TEST_F(GptExample, LearnsWhatCanBeKnownPrunesItsTiedTableAndResumes) {
  std::string text;
  Random random{RandomKey(0)};
  while (text.size() < 8000) text.append(2, static_cast<char>('a' + random.below(4)));
  replace_file(path("text"), text);
  expect_to_resume_to_the_same_bits("prune --data text --epochs 2 --batch-size 4");
  for (const int level : {0, 1}) {
    EXPECT_NEAR(figure("whole", level, "eval_loss"), std::log(4) / 2 + 0.1, 0.11);
  }
  EXPECT_NEAR(figure("whole", 1, "sparsity"), 0.4, 1e-3);
  const std::vector<float> table = pruned_weights().at("table").to_vector<float>();
  EXPECT_GT(std::ranges::count(table, 0), table.size() / 10);
}

TEST_F(GptExample, RefusesAFileThatIsMissingOrTooShort) {
  replace_file(path("short"), "abc");
  for (const std::string name : {"short", "missing"}) {
    const Outcome outcome = run("train --data " + name);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, HasSubstr(name + ": it must be a readable file of over 704 bytes"));
  }
}

}  // namespace
}  // namespace coppice::test
