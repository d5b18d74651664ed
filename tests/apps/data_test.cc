#include "base/text.h"
#include "tests/data/formats/samples.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

using ::testing::Not;

class Data : public ProgramTest {
 protected:
  void add_photos(const std::string& folder, const std::vector<std::string>& names) const {
    int shade = 0;
    for (const std::string& name : names)
      write_files(path(folder), {{name, photo({40, 70}, ++shade)}});
  }

  void train(const std::string& flags) const {
    succeed(
        "train --model lenet300 --train-crop-size 8 --val-crop-size 8 --val-resize-size 10 "
        "--epochs 1 --lr 0.01 --ranks 1 " +
        flags);
  }

  std::string eval(const std::string& flags) const {
    return succeed("eval --weights run/levels/00/model.safetensors --predictions all.csv " + flags);
  }

  // Of the predictions.
  std::string samples_and_labels() const { return shell("sed 's/,[^,]*,[^,]*$//' all.csv").output; }
};

TEST_F(Data, PredictionsGivePathsAsText) {
  add_photos("set", {"a/0.jpg", "a/1.jpg", "b/0.jpg", "b/1.jpg", "c/0.jpg", "c/1.jpg"});
  train("--data set --out run");
  add_photos("=sub", {"val/a/say \"hi\", é.jpg", "val/c/0.jpg"});
  write_files(path(""), {{"=sub/val/c/1.jpg", "damaged"},
                         {"classes.txt",
                          "\xef\xbb\xbf"
                          "a\r\nb\r\nc\r\n"}});
  EXPECT_THAT(eval("--data =sub --classes classes.txt --bad-images skip --ranks 2"),
              HasSubstr("on 2 images"));
  EXPECT_EQ(samples_and_labels(),
            "sample,label\n\"./=sub/val/a/say \"\"hi\"\", é.jpg\",0\n./=sub/val/c/0.jpg,2\n");
}

TEST_F(Data, EvalOfARunHoldsOutTheSameImagesButNotFromOtherData) {
  add_photos("set", {"a/0.jpg", "a/1.jpg", "a/2.jpg", "b/0.jpg", "b/1.jpg"});
  add_photos("other", {"b/0.jpg", "b/1.jpg", "a/0.jpg", "a/1.jpg", "a/2.jpg"});
  train("--data set --out run");
  EXPECT_THAT(content("run/recipe.toml"), HasSubstr("val-fraction = 0.1"));
  const std::string loss =
      "loss " + fmt::format("{:.4f}", std::stod(levels("run")[0].at("eval_loss")));
  shell("cp -r set copy");
  succeed("export run/levels/00 m.safetensors");
  for (const char* flags :
       {"", "--data ./set/", "--data copy", "--data copy --weights m.safetensors"}) {
    EXPECT_THAT(eval(flags), AllOf(HasSubstr(loss), HasSubstr("on 2 images")));
  }
  EXPECT_THAT(eval("--data other"), HasSubstr("on 5 images"));
  EXPECT_THAT(eval("--val-fraction 0"), HasSubstr("on 5 images"));
}

TEST_F(Data, APackTrainsAndEvaluatesAsItsFolderDoes) {
  add_photos("set", {"train/a/0.jpg", "train/a/1.jpg", "train/b/0.jpg", "val/b/0.jpg"});
  EXPECT_THAT(succeed("pack set --records raw raw.pack --threads=2"),
              HasSubstr("3 training and 1 test images"));
  // A crop is never twice the input, so the folder too is decoded at full scale.
  for (const std::string name : {"set", "raw.pack"}) {
    succeed(
        fmt::format("train --model lenet300 --train-crop-size 24 --val-crop-size 24 --epochs 1 "
                    "--lr 0.01 --data {} --out {}",
                    name, name == "set" ? "run" : "packed"));
  }
  EXPECT_EQ(checksums("packed"), checksums("run"));

  succeed("pack set/ jpeg.pack");
  eval("--data set");
  const std::string from_folder = shell("sed 's/^set.//' all.csv").output;
  eval("--data jpeg.pack");
  EXPECT_EQ(content("all.csv"), from_folder);
}

TEST_F(Data, ATableAndShardsTrainAndPack) {
  add_photos("set/train", {"1.jpg", "2.jpg", "3.jpg"});
  write_files(path(""), {{"set/train.csv", "id,label\n1,dog\n2,cat\n3,dog\n"},
                         {"shards/train.tar", shard()}});
  train("--data set --out run");
  eval("--data set/train.csv --val-fraction 0");
  EXPECT_EQ(samples_and_labels(),
            "sample,label\nset/train/1.jpg,1\nset/train/2.jpg,0\nset/train/3.jpg,1\n");
  EXPECT_THAT(succeed("pack shards/train.tar shards.pack"), HasSubstr("2 images of 3 classes"));
}

TEST_F(Data, PackLosesNothing) {
  add_photos("set", {"a/0.jpg", "b/0.jpg"});
  succeed("pack set old.pack");
  const std::string old_pack = content("old.pack");
  write_files(path("set"), {{"b/1.jpg", "<html>"}});
  for (const auto& [arguments, cause] :
       std::map<std::string, std::string>{{"set", "needs the data and the file"},
                                          {"set x y", "'y'"},
                                          {"set set", "set: is not a file"},
                                          {"set set/a/0.jpg", "something other than a pack"},
                                          {"set missing/x.pack", "missing/x.pack: cannot write"},
                                          {"old.pack ./old.pack", "is also the source"},
                                          {"set old.pack", "set/b/1.jpg: is not a JPEG, PNG"}}) {
    const Outcome outcome = run("pack " + arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(cause));
  }
  const Outcome full = shell(
      "trap '' XFSZ; ulimit -f 1; \"$COPPICE\" pack set old.pack --bad-images skip --records raw");
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.output, HasSubstr("old.pack: cannot write"));
  EXPECT_EQ(content("old.pack"), old_pack);
  EXPECT_THAT(shell("ls").output, Not(HasSubstr("partial")));
  EXPECT_THAT(succeed("pack set old.pack --bad-images skip"),
              AllOf(HasSubstr("Skipped set/b/1.jpg"), HasSubstr("skipped 1")));
}

}  // namespace
}  // namespace coppice::test
