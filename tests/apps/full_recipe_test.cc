// torchvision's whole recipe at once, on a few images, through the binary.

#include <regex>

#include "base/text.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

using FullRecipe = ProgramTest;

constexpr const char* kJob =
    " --model resnet20 -b 2 --lr 0.1 --lr-scheduler cosineannealinglr --lr-warmup-epochs 1"
    " --lr-warmup-method linear --auto-augment ta_wide --epochs 3 --random-erase 0.1"
    " --weight-decay 0.00002 --norm-weight-decay 0.0 --label-smoothing 0.1 --mixup-alpha 0.2"
    " --cutmix-alpha 1.0 --train-crop-size 8 --val-resize-size 10 --val-crop-size 8 --model-ema"
    " --model-ema-steps 2 --model-ema-decay 0.9 --ra-sampler --ra-reps 4 --amp --clip-grad-norm 1"
    " --print-freq 1 --train-limit 14 --eval-limit 6 --ranks 2 --threads 1";
constexpr const char* kLevels = " --levels 2 --rate 0.5 --rewind-step 6";

TEST_F(FullRecipe, GivesTheSameFilesWhenCapturedAndWhenKilledAndResumed) {
  const std::string prune = fmt::format("prune{}{}", kJob, kLevels);
  const std::string output = succeed(prune + " --out whole");
  EXPECT_TRUE(std::regex_search(
      output, std::regex("level 2 epoch 3/3  train loss [0-9.]+  eval loss [0-9.]+  top-1 \\S+  "
                         "top-5 \\S+  EMA top-1 \\S+  top-5 \\S+  lr 0.05  [0-9,.]+ images/s  "
                         "data [0-9.]+ ms  peak [0-9.]+ .iB  0:00 left")))
      << output;

  // The kill follows a line of level 0's second epoch, unless the run outpaces the watcher.
  const std::string cut = prune + " --out cut --capture --checkpoint-every 0";
  shell(fmt::format(R"("$COPPICE" {}{})", cut, R"sh( & job=$!
      until grep -qs '"step":7' cut/metrics.jsonl || ! kill -0 $job; do sleep 0.01; done
      kill -9 $job; wait $job)sh"));
  EXPECT_THAT(succeed(cut + " --resume"), HasSubstr("Resuming"));

  EXPECT_EQ(checksums("cut"), checksums("whole"));
  const std::string average = content("whole/levels/02/model_ema.safetensors");
  EXPECT_TRUE(content("cut/levels/02/model_ema.safetensors") == average);
  EXPECT_FALSE(content("whole/levels/02/model.safetensors") == average);
  // Twelve steps of level 0 and six of each other; three epochs and then two.
  const std::string events = shell("cat cut/tensorboard/* | tr -d '\\0'").output;
  EXPECT_EQ(occurrences(events, "train/loss"), 24);
  EXPECT_EQ(occurrences(events, "eval_ema/top1"), 7);
}

// With one update an epoch, none comes between the rewind and the end of the level.
TEST_F(FullRecipe, ARewoundAverageIsZeroWhereTheModelIsPruned) {
  succeed(fmt::format("prune{} --levels 1 --rewind-step 10 --model-ema-steps 4 --out run", kJob));
  Runtime runtime(cpu_device());
  const NamedTensors average =
      load_safetensors(runtime, path("run/levels/01/model_ema.safetensors"));
  int64_t pruned = 0;
  for (const auto& [name, mask] :
       load_safetensors(runtime, path("run/levels/01/masks.safetensors"))) {
    const std::vector<uint8_t> kept = mask.to_vector<uint8_t>();
    const std::vector<float> values = average.at(name).to_vector<float>();
    for (size_t i = 0; i < kept.size(); ++i) {
      if (kept[i] != 0) continue;
      ++pruned;
      ASSERT_EQ(values[i], 0) << name;
    }
  }
  EXPECT_GT(pruned, 50'000);
}

TEST_F(FullRecipe, WeightsForOtherClassesGetANewHeadButAreNotEvaluated) {
  const std::string quick = " --model lenet300 --ranks 1 --eval-limit 8";
  succeed("train --epochs 1 --train-limit 8 --out first" + quick);
  Runtime runtime(cpu_device());
  NamedTensors state = load_safetensors(runtime, path("first/levels/00/model.safetensors"));
  for (const char* name : {"fc3.weight", "fc3.bias"}) state[name] = state.at(name).slice(0, 0, 7);
  save_safetensors(path("seven.safetensors"), state);

  EXPECT_THAT(succeed("train --epochs 1 --train-limit 8 --weights seven.safetensors" + quick),
              HasSubstr("fc3 is for 7 classes, and the data has 10, so a new fc3 is trained"));
  const Outcome outcome = run("eval --weights seven.safetensors" + quick);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.output, HasSubstr("--classes"));
}

}  // namespace
}  // namespace coppice::test
