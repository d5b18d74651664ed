#include <filesystem>

#include "base/strings.h"
#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

class Shipping : public SmallJobs {
 protected:
  using SmallJobs::SmallJobs;

  // By the image's path: the last two cells of its row.
  std::map<std::string, std::pair<std::string, std::string>> predictions(
      const std::string& file) const {
    std::map<std::string, std::pair<std::string, std::string>> rows;
    for (const std::string& line : split(content(file), '\n')) {
      const std::vector<std::string> cells = split(line, ',');
      if (cells.size() > 2 && cells[0] != "sample")
        rows[cells[0]] = {cells.rbegin()[1], cells.back()};
    }
    return rows;
  }

  void train_on_photos(const std::string& flags) const {
    add_images("set/train", {"=cat", "dog", "emu"}, 0, {80, 70});
    add_images("set/val", {"=cat", "dog", "emu"}, 100, {70, 90});
    succeed(
        "prune --model lenet300 --data set --train-crop-size 8 --epochs 2 --lr 0.01 --ranks 1 "
        "--out run " +
        flags);
  }
};

TEST_F(Shipping, PredictNamesWhatEvalScores) {
  train_on_photos("--flops 0.5");
  succeed("eval --weights run/levels/01 --data set --predictions eval.csv");
  shell("cp run/levels/01/model.safetensors alone.safetensors; rm -r run");
  const std::string output = succeed(
      "predict --weights alone.safetensors set/val/ set/train/dog/0.jpg --predictions all.csv");
  EXPECT_THAT(content("all.csv"), ::testing::StartsWith("sample,prediction,confidence\n"));
  const auto found = predictions("all.csv");
  EXPECT_EQ(found.size(), 10);
  const std::vector<std::string> names = {"'=cat", "dog", "emu"};
  for (const auto& [image, scored] : predictions("eval.csv")) {
    const auto& [name, confidence] = found.at(image.substr(image.find("set/val")));
    EXPECT_EQ(name, names.at(std::stoi(scored.first)));
    EXPECT_NEAR(std::stod(confidence), std::stod(scored.second), 2e-6);
  }
  EXPECT_THAT(output,
              ::testing::ContainsRegex("\nset/train/dog/0.jpg  (=cat|dog|emu)  [0-9.]+%\n"));
  succeed(
      "predict --weights alone.safetensors set/val set/train/dog/0.jpg --ranks 2 --batch-size 4 "
      "--predictions two.csv");
  for (const auto& [image, row] : predictions("two.csv"))
    EXPECT_EQ(row.first, found.at(image).first);
}

TEST_F(Shipping, PredictRefusesWhatItCannotRead) {
  prune("run", "--levels 0");
  add_images("photos", {"a"});
  shell("mkdir empty; echo text >photos/a/bad.jpg; printf 'a\\nb\\n' >two.txt; seq 11 20 >ten.txt");
  const std::string predict = "predict --weights run/levels/00 ";
  EXPECT_THAT(refusal(predict), HasSubstr("needs --weights, and images"));
  EXPECT_THAT(refusal(predict + "nowhere.jpg"), HasSubstr("nowhere.jpg: cannot read"));
  EXPECT_THAT(refusal(predict + "empty"), HasSubstr("empty: holds no images"));
  EXPECT_THAT(refusal(predict + "photos"), HasSubstr("bad.jpg: is not a JPEG, PNG"));
  EXPECT_THAT(refusal(predict + "photos --classes two.txt"),
              HasSubstr("has 2 names, and the model has 10"));
  EXPECT_THAT(refusal(predict + "photos --predictions two.txt"),
              HasSubstr("holds something other"));
  EXPECT_EQ(shell("RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 \"$COPPICE\" " +
                  predict + "photos/a/0.jpg --predictions two.txt")
                .status,
            2);
  // The model takes grey images of another size.
  succeed(predict + "photos --bad-images skip --classes ten.txt --predictions p.csv");
  ASSERT_EQ(predictions("p.csv").size(), 3);
  EXPECT_GT(std::stoi(predictions("p.csv").begin()->second.first), 10);

  save_without_card("run/levels/00/model.safetensors", "bare.safetensors");
  EXPECT_THAT(refusal("predict --weights bare.safetensors photos"), HasSubstr("Give --model"));
  EXPECT_THAT(refusal("export bare.safetensors m.onnx --model lenet300"),
              HasSubstr("Give --image-size"));
  EXPECT_THAT(refusal("export bare.safetensors m.onnx --model lenet300 --image-size 28"),
              HasSubstr("Give the --mean"));
  succeed("export bare.safetensors m.onnx --model lenet300 --image-size 28 --mean 0.3 --std 0.4");
}

TEST_F(Shipping, ExportTakesTheLevelThatTheReportChoseWithItsCard) {
  train_on_photos("--flops 0.5,0.2");
  shell(
      "awk -F, -v OFS=, 'NR > 1 { $6 = NR < 4 ? 0.9 : 0.8 } 1' run/levels.csv >edited && mv edited "
      "run/levels.csv");
  EXPECT_THAT(succeed("export run chosen.onnx"), HasSubstr("Exporting level 1."));
  EXPECT_THAT(succeed("export run last.onnx --within 20"), HasSubstr("Exporting level 2."));
  succeed("export run/levels/01 one.onnx");
  EXPECT_EQ(content("chosen.onnx"), content("one.onnx"));
  EXPECT_LT(content("last.onnx").size(), content("one.onnx").size() / 2);
  EXPECT_THAT(content("one.onnx"),
              AllOf(HasSubstr(R"(["=cat","dog","emu"])"), HasSubstr("[0.485,0.456,0.406]"),
                    HasSubstr("val_crop_size"), HasSubstr("batch"), HasSubstr("logits")));
  succeed("prune --branch run/levels/01 --out branch");
  shell("cp run/levels.csv branch");
  EXPECT_THAT(succeed("export branch inherited.onnx"), HasSubstr("Exporting level 1."));
  shell("printf 'dog\\n=cat\\nemu\\n' >shuffled.txt");
  EXPECT_THAT(refusal("export run m.onnx --classes shuffled.txt"), HasSubstr("in another order"));
  EXPECT_THAT(refusal("export run one.onnx"), HasSubstr("is not overwritten"));
  EXPECT_THAT(refusal("export run m.onnx --form compact"), HasSubstr("--form: would do nothing"));
  EXPECT_THAT(refusal("export run m.safetensors --mean 0"), HasSubstr("--mean: would do nothing"));
  EXPECT_THAT(refusal("export run/levels/01 m.onnx --within 1"),
              HasSubstr("--within: would do nothing"));
}

class OwnModel : public Shipping {
 protected:
  OwnModel() : Shipping("apps/examples/own_model") {}
};

TEST_F(OwnModel, ACutLevelOfVersionOneStillScoresTheSame) {
  const std::string level = std::filesystem::absolute("tests/apps/cut_v1.safetensors");
  EXPECT_THAT(score("--weights " + level), HasSubstr("loss 1.8471  top-1 65.20%"));  // PyTorch's.
  succeed("export " + level + " tiny.onnx");
}

TEST_F(OwnModel, ALevelOfTheFirstReleaseIsExportedWithoutACard) {
  const std::string level = std::filesystem::absolute("tests/apps/run_folder_v1/levels/00");
  EXPECT_THAT(succeed("export " + level + " old.onnx"), HasSubstr("evaluated at 28x28"));
}

}  // namespace
}  // namespace coppice::test
