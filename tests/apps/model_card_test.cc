// A weights file says what it is, wherever it lies.

#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "tensor/safetensors_header.h"
#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

class Card : public SmallJobs {
 protected:
  // Trains on set/, and exports to m.safetensors. bare.safetensors has the same tensors alone.
  void train_and_export(const std::vector<std::string>& classes, const std::string& flags = "") {
    add_data_set("set", classes);
    succeed("train --model lenet300 --epochs 2 --lr 0.01 --ranks 1 --data set --out run " + flags);
    succeed("export run/levels/00 m.safetensors");
    save_without_card("m.safetensors", "bare.safetensors");
  }
  void publish(const Files& files) const {
    write_files(path("hub"), files);
    ASSERT_EQ(shell("cp bare.safetensors hub/model.safetensors").status, 0);
  }
  std::string labels(const std::string& flags) const {
    succeed("eval --predictions all.csv " + flags);
    return shell("sed -n 's|.*/\\([^/]*\\)/0.jpg,\\([0-9]*\\),.*|\\1=\\2|p' all.csv | xargs")
        .output;
  }
};

TEST_F(Card, CarriesTheModelAndItsNormalisationToOtherImages) {
  train_and_export({"a", "b", "c"}, "--mean 0.1 0.2 0.3 --std 0.4");
  add_images("other", {"a", "b", "c"}, 50);
  const std::string told = "--model lenet300 --weights bare.safetensors --data other";
  EXPECT_EQ(score("--weights m.safetensors --data other"),
            score(told + " --mean 0.1 0.2 0.3 --std 0.4"));
  EXPECT_NE(score("--weights m.safetensors --data other"), score(told + " --mean 0.5 --std 0.2"));
  EXPECT_THAT(succeed("eval --weights m.safetensors --data other"),
              AllOf(HasSubstr("Evaluating lenet300"), HasSubstr("Classes: a, b, c"),
                    HasSubstr("mean 0.1 0.2 0.3, std 0.4")));
  EXPECT_THAT(succeed("train --weights m.safetensors --data other --epochs 1 --ranks 1"),
              AllOf(HasSubstr("lenet300 on"), HasSubstr("mean 0.1 0.2 0.3, std 0.4"),
                    Not(HasSubstr("Fine-tuning"))));
}

TEST_F(Card, AFileWithNoneTakesTheTrainingImagesStatisticsAndNeverTheScoredOnes) {
  train_and_export({"a", "b", "c"});
  succeed("pack set set.pack");
  const std::string bare = "--model lenet300 --weights bare.safetensors --data ";
  EXPECT_EQ(score(bare + "set"), score("--weights run/levels/00"));
  EXPECT_EQ(score(bare + "set.pack"), score("--weights run/levels/00"));
  EXPECT_THAT(refusal("eval " + bare + "set/val"), HasSubstr("Give the --mean and --std"));
}

TEST_F(Card, CarriesTheImageSizes) {
  add_images("photos", {"a", "b"}, 0, {70, 90});
  succeed(
      "train --data photos --train-crop-size 16 --interpolation bicubic --epochs 1 --ranks 1 --out "
      "run");
  succeed("export run/levels/00 m.safetensors");
  EXPECT_EQ(score("--weights m.safetensors --data photos --val-fraction 0.1"),
            score("--weights run/levels/00"));
  EXPECT_THAT(succeed("eval --weights m.safetensors --data photos"),
              HasSubstr("evaluated at 16x16 from 18, bicubic"));
  EXPECT_THAT(
      succeed("bench step --weights m.safetensors --steps 1 --warmup 0 --batch-size 2 --json"),
      AllOf(HasSubstr(R"("model":"resnet20")"), HasSubstr(R"("image_size":16,)")));

  // A model of images as they were stored gets photos at that size.
  add_data_set("set", {"a", "b"});
  succeed("train --data set --epochs 1 --ranks 1 --out small");
  EXPECT_THAT(succeed("eval --weights small/levels/00 --data photos"),
              HasSubstr("evaluated at 12x12 from 12"));
}

TEST_F(Card, ClassesAreMatchedByName) {
  replace_file(path("order.txt"), "c\na\nb\n");
  train_and_export({"a", "b", "c"}, "--classes order.txt");
  EXPECT_EQ(labels("--weights m.safetensors --data set"), "a=1 b=2 c=0\n");
  EXPECT_EQ(score("--weights m.safetensors --data set"), score("--weights run/levels/00"));
  add_images("some", {"b", "c"});
  EXPECT_EQ(labels("--weights m.safetensors --data some"), "b=2 c=0\n");

  add_images("renamed", {"z", "b", "c"});
  for (const std::string weights : {"m.safetensors", "run/levels/00"}) {
    EXPECT_THAT(refusal("eval --data renamed --weights " + weights), HasSubstr("has no class 'z'"));
  }
  replace_file(path("new.txt"), "c\nz\nb\n");
  EXPECT_EQ(labels("--weights m.safetensors --data renamed --classes new.txt"), "b=2 c=0 z=1\n");

  const std::string train = "train --weights m.safetensors --epochs 1 --ranks 2 --data ";
  EXPECT_THAT(succeed(train + "set --lr 0 --out same"), HasSubstr("Classes: c, a, b"));
  EXPECT_EQ(levels("same").at(0).at("eval_loss"), levels("run").at(0).at("eval_loss"));
  EXPECT_THAT(succeed("train --resume same"), HasSubstr("Classes: c, a, b"));
  EXPECT_THAT(succeed(train + "renamed --lr 0 --resume --out new"),
              HasSubstr("it has no class 'z', so a new fc3"));
  EXPECT_NE(load("new/levels/00/model.safetensors").at("fc3.bias").to_vector<float>(),
            load("m.safetensors").at("fc3.bias").to_vector<float>());
}

TEST_F(Card, APublishedModelsConfigServesAsOne) {
  train_and_export({"a", "b", "c"});
  add_images("photos", {"n01", "n02", "n03"}, 0, {70, 90});
  const std::string told =
      "--model lenet300 --data photos --weights bare.safetensors --train-crop-size 12 ";
  const std::string found = "--model lenet300 --data photos --weights hub";
  publish({{"config.json", R"({"architecture": "lenet300", "model_args": {"global_pool": "avg"},
      "pretrained_cfg": {"input_size": [3, 12, 12],
      "interpolation": "bicubic", "crop_pct": 0.75, "mean": [0.1, 0.2, 0.3], "std": [0.5, 0.5, 0.5]}})"}});
  EXPECT_EQ(score("--data photos --weights hub"),
            score(told + "--val-resize-size 16 --val-crop-size 12 --interpolation bicubic --mean "
                         "0.1 0.2 0.3 --std 0.5"));

  publish(
      {{"config.json",
        R"({"model_type": "mlp", "id2label": {"0": "Hen", "1": "tench, Tinca tinca", "2": "great dane"}})"},
       {"preprocessor_config.json",
        R"({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5], "size": 12})"}});
  const std::string as_published = told + "--val-resize-size 12 --mean 0.5 --std 0.5";
  EXPECT_EQ(score(found), score(as_published + " --squash"));
  EXPECT_NE(score(found), score(as_published));
  add_images("named", {"great_dane", "hen", "tench"});
  EXPECT_EQ(labels(found + " --data named"), "great_dane=2 hen=0 tench=1\n");

  add_images("plurals", {"danes", "hens", "tenches"});
  EXPECT_THAT(refusal("eval " + found + " --data plurals"), HasSubstr("has no class 'danes'"));

  publish({{"preprocessor_config.json",
            R"({"image_mean": [127.5], "image_std": [127.5], "size": 12, "do_rescale": false})"}});
  EXPECT_EQ(score(found), score(as_published + " --squash"));
  publish({{"preprocessor_config.json", R"({"image_mean": "half"})"}});
  EXPECT_THAT(refusal("eval " + found), HasSubstr("hub/preprocessor_config.json: "));
}

TEST_F(Card, AConfigForAnotherNetworkIsRefused) {
  train_and_export({"a", "b", "c"});
  for (const std::string key :
       {R"("global_pool": "max")", R"("model_args": {"output_stride": 8})"}) {
    publish(
        {{"config.json",
          "{" + key +
              R"(, "architecture": "lenet300", "pretrained_cfg": {"input_size": [3, 12, 12]}})"}});
    EXPECT_THAT(refusal("eval --weights hub --data set"), HasSubstr("does not follow"));
  }
  publish({{"config.json", R"({"model_type": "resnet", "downsample_in_bottleneck": true})"}});
  EXPECT_THAT(refusal("eval --weights hub --data set"), HasSubstr("downsample_in_bottleneck true"));
  EXPECT_EQ(score("--weights hub --bare-weights --model lenet300 --data set"),
            score("--weights run/levels/00"));
}

TEST_F(Card, OfALevelThatABranchCopiedOutweighsTheBranchsRecipe) {
  prune("run", "--levels 0");
  succeed("prune --branch run/levels/00 --levels 1 --between finetune --mean 0.9 --out branch");
  EXPECT_EQ(score("--weights branch/levels/00"), score("--weights run/levels/00"));
}

TEST_F(Card, ZerosThatRoundingLeftAreNoMask) {
  prune("run", "--levels 0");
  NamedTensors state = load("run/levels/00/model.safetensors");
  state.at("fc3.weight").select(0, 0).fill(0);  // A tenth of the layer, and little of the model.
  const std::string job = fmt::format("train{} --weights w.safetensors", kSmall);
  save_safetensors(path("w.safetensors"), state);
  EXPECT_THAT(succeed(job), HasSubstr("100 of 266,200 weights are pruned"));
  EXPECT_THAT(succeed(job + " --bare-weights"), Not(HasSubstr("are pruned")));
  for (auto& [name, tensor] : state) tensor = tensor.to(DType::kBFloat16);
  save_safetensors(path("w.safetensors"), state);
  EXPECT_THAT(succeed(job), Not(HasSubstr("are pruned")));
}

TEST_F(Card, NumberedClassesAreRefusedUnlessTheWeightsSettleTheirOrder) {
  train_and_export({"1", "2", "10"});
  EXPECT_EQ(labels("--weights m.safetensors --data set"), "1=0 10=1 2=2\n");
  for (const std::string command : {"eval", "train"}) {
    EXPECT_THAT(refusal(command + " --model lenet300 --weights bare.safetensors --data set"),
                AllOf(HasSubstr("ambiguous"), HasSubstr("--classes")));
  }
  publish({{"config.json", R"({"pretrained_cfg": {"input_size": [3, 12, 12]}})"}});
  EXPECT_EQ(labels("--model lenet300 --weights hub --data set"), "1=0 10=2 2=1\n");
  add_images("mixed", {"a2", "a10", "B"});
  EXPECT_EQ(labels("--model lenet300 --weights hub --data mixed --mean 0.5 --std 0.5"),
            "B=2 a10=1 a2=0\n");
}

TEST_F(Card, PlainlyPrunedWeightsStayPruned) {
  prune("run", "--sparsities 0.9");
  succeed("export run/levels/01 m.safetensors");
  save_without_card("m.safetensors", "bare.safetensors");
  succeed(fmt::format("train{} --weights run/levels/01 --out level", kSmall));
  for (const std::string name : {"m", "bare"}) {
    EXPECT_THAT(
        succeed(fmt::format("train{} --weights {}.safetensors --out {}", kSmall, name, name)),
        HasSubstr("239,580 of 266,200 weights are pruned"));
    EXPECT_EQ(checksums(name), checksums("level"));
  }
  succeed("export bare.safetensors compact.safetensors --form compact");
  EXPECT_LT(content("compact.safetensors").size(), content("bare.safetensors").size() / 5);
}

TEST_F(Card, AZeroThatIsKeptStillLearns) {
  const std::string vit = "train --epochs 1 --train-limit 4 --eval-limit 2 --ranks 1 ";
  // At a rate of 0, the head stays all zeros, of which half are pruned.
  succeed(vit + "--model vit_mini_4 --lr 0 --when init --sparsity 0.5 --scope layer --out run");
  succeed("export run/levels/00 m.safetensors");
  ASSERT_EQ(zeros("m.safetensors", "heads.head.weight"), 1280);
  succeed(vit + "--weights m.safetensors --out told");
  EXPECT_EQ(zeros("told/levels/00/model.safetensors", "heads.head.weight"), 640);

  save_without_card("m.safetensors", "bare.safetensors");
  succeed(vit + "--model vit_mini_4 --weights bare.safetensors --out untold");
  EXPECT_EQ(zeros("untold/levels/00/model.safetensors", "heads.head.weight"), 0);
  EXPECT_EQ(std::stoll(remaining("untold", 0)), std::stoll(remaining("run", 0)) + 640);
}

TEST_F(Card, IsJsonInTheHeaderOfAPlainStateDict) {
  train_and_export({"a \"b\"", "caf\xe9"});
  const std::string file = content("m.safetensors");
  const SafetensorsContent stored = parse_safetensors("m", file);
  EXPECT_EQ(stored.tensors.size(), 6);
  EXPECT_THAT(stored.metadata.at("model_card"),
              AllOf(HasSubstr(R"("format":1,)"), HasSubstr(R"("class_names":["a \"b\"",)")));
  EXPECT_EQ(score("--weights m.safetensors --data set"), score("--weights run/levels/00"));

  save_safetensors(path("new.safetensors"), load("m.safetensors"),
                   {{"model_card", R"({"format":2})"}});
  EXPECT_THAT(refusal("eval --weights new.safetensors"), HasSubstr("newer Coppice"));
}

TEST_F(Card, ExportWritesNoFileUnderAnotherFormatsName) {
  prune("run", "--levels 0");
  EXPECT_THAT(refusal("export run/levels/00 m.tflite"), HasSubstr("does not write .tflite"));
  EXPECT_FALSE(std::filesystem::exists(path("m.tflite")));
  save_without_card("run/levels/00/model.safetensors", "dense.safetensors");
  EXPECT_THAT(refusal("export dense.safetensors more --form compact"), HasSubstr("has no masks"));
  EXPECT_THAT(refusal("eval --weights run/levels/00 --predictions all.json"),
              HasSubstr("would hold CSV"));
}

}  // namespace
}  // namespace coppice::test
