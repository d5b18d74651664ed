// The transforms' flags, bad images and `bench loader`, on folders of small JPEG files.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "data/formats/image_file.h"
#include "tensor/types/random.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

using ::testing::Not;

constexpr const char* kRecipe =
    " --auto-augment ta_wide --random-erase 0.5 --mixup-alpha 0.2 --cutmix-alpha 1 --ra-sampler"
    " --ra-reps 2";

class Augment : public ProgramTest {
 protected:
  // Two classes of noise, one darker. Photos differ in size.
  void write_images(const std::string& folder, bool as_photos) const {
    Random random{RandomKey(1)};
    for (const auto& [split, count] : {std::pair{"train", 13}, {"val", 7}}) {
      for (int i = 0; i < count; ++i) {
        const data::ImageSize size =
            as_photos ? data::ImageSize{70 + 9 * i, 200 - 7 * i} : data::ImageSize{12, 12};
        std::vector<uint8_t> pixels(size.height * size.width * 3);
        for (uint8_t& value : pixels) value = random.below(128) + i % 2 * 100;
        const std::string parent = path(fmt::format("{}/{}/{}", folder, split, i % 2));
        std::filesystem::create_directories(parent);
        replace_file(
            fmt::format("{}/{}.jpg", parent, i),
            data::encode_jpeg(
                data::view_of_region(pixels.data(), size, 3, {0, 0, size.height, size.width}), {}));
      }
    }
  }

  void damage(const std::string& file) const {
    replace_file(path(file), content(file).substr(0, 700));
  }

  const std::string job_ =
      "train --data photos --model lenet300 --train-crop-size 12 --val-resize-size 14"
      " --val-crop-size 12 --batch-size 6 --epochs 2 --lr 0.01";
};

TEST_F(Augment, EachFlagChangesWhatIsLearned) {
  write_images("photos", true);
  std::set<std::string> outcomes;
  for (const char* flags :
       {"", "--augment none", "--augment flip", "--augment crop", "--augment resized-crop",
        "--interpolation bicubic", "--interpolation nearest", "--auto-augment ta_wide",
        "--auto-augment ra", "--auto-augment ra --ra-magnitude 20", "--auto-augment imagenet",
        "--auto-augment cifar10", "--auto-augment svhn", "--random-erase 0.5", "--mixup-alpha 1",
        "--cutmix-alpha 1", "--ra-sampler", "--ra-sampler --ra-reps 2"}) {
    const std::string run = std::to_string(outcomes.size());
    succeed(fmt::format("{} --ranks 1 --out {} {}", job_, run, flags));
    ASSERT_TRUE(outcomes.insert(checksums(run).at(0)).second) << flags;
  }
}

TEST_F(Augment, TheWholeRecipeHasTheSameBitsOnAnyWorkersAndRanksAndUnderCapture) {
  write_images("photos", true);
  damage("photos/train/0/4.jpg");
  const std::string job = job_ + kRecipe + " --shards 3 --bad-images skip";
  succeed(job + " --out a --ranks 1 --workers 0");
  succeed(job + " --out b --ranks 2 --workers 3 --capture");
  succeed("train --recipe a/recipe.toml --out c --ranks 3");
  EXPECT_EQ(checksums("b"), checksums("a"));
  EXPECT_EQ(checksums("c"), checksums("a"));
  EXPECT_EQ(occurrences(content("b/metrics.jsonl"), "\"at_baseline\":true"), 1);
}

TEST_F(Augment, DefaultsFollowTheData) {
  write_images("photos", true);
  write_images("icons", false);
  const auto recipe_for = [&](const std::string& run, const std::string& flags) {
    succeed("train --ranks 1 --epochs 1 --train-limit 1 --eval-limit 1 --out " + run + flags);
    return content(run + "/recipe.toml");
  };
  EXPECT_THAT(recipe_for("a", " --data photos"),
              AllOf(HasSubstr("mean = [0.485, 0.456, 0.406]"), HasSubstr("train-crop-size = 224"),
                    HasSubstr("val-resize-size = 256"), HasSubstr("val-crop-size = 224"),
                    HasSubstr("augment = \"resized-crop-flip\"")));
  EXPECT_THAT(recipe_for("b", " --data icons"),
              AllOf(Not(HasSubstr("crop-size =")), HasSubstr("\naugment = \"none\"")));
  EXPECT_THAT(recipe_for("c", " --data icons --train-crop-size 8"),
              AllOf(HasSubstr("val-resize-size = 8"), HasSubstr("val-crop-size = 8"),
                    HasSubstr("augment = \"resized-crop-flip\"")));
}

TEST_F(Augment, SizesThatCannotWorkAreRefusedBeforeTraining) {
  write_images("photos", true);
  for (const auto& [flags, cause] : {std::pair{" --val-crop-size 15", "cannot be cropped to 15"},
                                     {" --val-crop-size 13", "--val-crop-size: lenet300"}}) {
    const Outcome outcome = run(job_ + flags + " --out run");
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, HasSubstr(cause));
    EXPECT_FALSE(std::filesystem::exists(path("run")));
  }
}

TEST_F(Augment, ABadImageIsNamedAndEndsTheRunUnlessItIsSkipped) {
  write_images("photos", true);
  damage("photos/train/1/5.jpg");
  damage("photos/val/1/5.jpg");
  const Outcome stopped = run(job_ + " --out stopped");
  EXPECT_EQ(stopped.status, 2);
  EXPECT_THAT(stopped.output, AllOf(HasSubstr("train/1/5.jpg: "), HasSubstr("--bad-images skip")));

  const std::string output = succeed(job_ + " --out run --bad-images skip");
  EXPECT_THAT(output, AllOf(HasSubstr("train/1/5.jpg: "), HasSubstr("bad training image")));
  EXPECT_EQ(occurrences(output, "val/1/5.jpg: "), 1);
  EXPECT_EQ(occurrences(output, "skipped 1 bad test image"), 2);

  // The scores are those of the folder without the file. On three ranks, one is left with no row.
  const std::string eval = "eval --weights run/levels/00/model.safetensors";
  const std::string skipping = succeed(eval + " --ranks 3 --predictions skipping.csv");
  EXPECT_EQ(occurrences(content("skipping.csv"), ".jpg"), 6);
  EXPECT_THAT(content("skipping.csv"), Not(HasSubstr("5.jpg")));
  std::filesystem::remove(path("photos/val/1/5.jpg"));
  const std::string without = succeed(eval);
  EXPECT_THAT(without, HasSubstr("on 6 images"));
  EXPECT_THAT(skipping, HasSubstr(without.substr(without.rfind("loss "))));

  damage("photos/val/0/0.jpg");
  EXPECT_THAT(run(eval + " --eval-limit 1").output, HasSubstr("every test image is bad"));
}

TEST_F(Augment, BenchLoaderReportsSpeedAndMemoryThatDoesNotGrow) {
  write_images("photos", true);
  const std::string bench = "bench loader --data photos --batch-size 4 --workers 2 --image-size 32";
  EXPECT_THAT(succeed(bench), AllOf(HasSubstr("13 images at 32x32"), HasSubstr("images/s")));
  const auto report = nlohmann::json::parse(succeed(bench + kRecipe + " --epochs 40 --json"));
  EXPECT_GT(report.at("images_per_second"), 0);
  const std::vector<double> memory = report.at("epoch_private_bytes");
  ASSERT_EQ(memory.size(), 40U);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They hold freed memory back.
  EXPECT_LT(memory.back(), memory[9] + (1 << 20));
#endif
}

}  // namespace
}  // namespace coppice::test
