// Weights from elsewhere, as the commands take them and give them back.

#include <filesystem>

#include "base/file.h"
#include "nn/io/torch_file.h"
#include "tests/apps/small_jobs.h"

namespace coppice::test {
namespace {

using ::testing::Contains;
using ::testing::Key;

constexpr const char* kOnce = " --epochs 1 --ranks 1 --data set";

class ForeignWeights : public SmallJobs {
 protected:
  // Its level 0 is also m.safetensors, without a card.
  void train(const std::string& flags) {
    add_data_set("set", {"a", "b", "c"});
    succeed(fmt::format("train{} --lr 0.01 --out run {}", kOnce, flags));
    save_without_card("run/levels/00/model.safetensors", "m.safetensors");
  }
  void wrap(const std::string& prefix, NamedTensors& into) {
    for (const auto& [name, tensor] : load("m.safetensors")) into[prefix + name] = tensor;
  }
  void fetch(const std::string& fixtures) const {
    shell(fmt::format("cp -L '{}'/{} .", std::filesystem::absolute("tests/fixtures/checkpoints"),
                      fixtures));
  }
  // With a cache of its own, and only the programs in bin/.
  Outcome on_hub(const std::string& arguments) const {
    return shell(
        "unset HF_HUB_CACHE HUGGINGFACE_HUB_CACHE; HF_HOME=$PWD/hf PATH=$PWD/bin \"$COPPICE\" " +
        arguments);
  }
  // It notes its arguments, and "downloads" the folder remote/.
  void install_client() const {
    write_files(path("bin"), {{"hf", R"(#!/bin/sh
PATH=/usr/bin:/bin
echo "$@" >> calls
repo=$HF_HOME/hub/models--some--net
[ "$2" = some/net ] && mkdir -p $repo/refs $repo/snapshots/abc || exit 1
printf abc > $repo/refs/main
cp remote/*.json remote/$4 $repo/snapshots/abc 2> /dev/null
exit 0
)"}});
    shell("chmod +x bin/hf");
  }
};

TEST_F(ForeignWeights, AHubNameIsAWholeCommandThatResumesAndReproduces) {
  train("--model lenet300");
  write_files(path("remote"), {{"config.json", R"({"architecture": "lenet300", "pretrained_cfg":
      {"input_size": [3, 12, 12], "crop_pct": 1, "mean": [0.25], "std": [0.5]}})"}});
  replace_file(path("remote/pytorch_model.bin"),
               nn::encode_torch_file(lazily(load("m.safetensors")), ""));
  const std::string prune = fmt::format("prune{} --weights some/net --levels 1 --out new", kOnce);
  EXPECT_THAT(on_hub(prune).output,
              HasSubstr("hf download some/net '*.json' 'model*.safetensors'"));

  install_client();
  EXPECT_THAT(on_hub(prune).output,
              AllOf(HasSubstr("snapshots/abc/pytorch_model.bin"), HasSubstr("Done")));
  EXPECT_EQ(on_hub("prune --resume new --levels 2").status, 0);
  EXPECT_EQ(on_hub("eval --weights some/net --data set").status, 0);
  EXPECT_EQ(on_hub("eval --weights set/slip --data set").status, 2);
  EXPECT_EQ(occurrences(content("calls"), "download"), 2);  // Safetensors first.

  shell("rm -r hf");
  EXPECT_THAT(on_hub("reproduce new").output, HasSubstr("Their bits match"));
  EXPECT_THAT(content("calls"), HasSubstr("--revision abc"));
  EXPECT_THAT(on_hub("eval --weights no/such --data set").output,
              HasSubstr("could not be downloaded"));
}

TEST_F(ForeignWeights, OutputsThatAreNotTheClassesAreRefused) {
  train("--model resnet20");
  const auto predict = [&](const NamedTensors& state, const std::string& part = "") {
    replace_file(path("m.pth"), nn::encode_torch_file(lazily(state), ""));
    return run("predict set --model resnet20 --image-size 12 --mean 0 --std 1 --weights m.pth" +
               part);
  };
  NamedTensors state;
  wrap("backbone.", state);
  state["head.weight"] = state.at("backbone.fc.weight").slice(1, 0, 3);
  EXPECT_THAT(predict(state).output, HasSubstr("head.weight takes the outputs of fc"));
  EXPECT_EQ(predict(state, ":backbone").status, 0);

  state = load("m.safetensors");
  for (const char* name : {"fc.weight", "fc.bias"}) state[name] = state.at(name).slice(0, 0, 1);
  EXPECT_THAT(predict(state).output, HasSubstr("has one output"));
}

TEST_F(ForeignWeights, APthKeepsItsCardAndItsMasks) {
  prune("run", "--sparsities 0.9");
  succeed("export run/levels/01 plain.pth");
  succeed("export run/levels/01 pairs.pt --form pytorch");
  for (const std::string file : {"plain.pth", "pairs.pt"}) {
    EXPECT_EQ(score("--eval-limit 16 --weights " + file), score("--weights run/levels/01"));
    EXPECT_THAT(succeed("eval --eval-limit 16 --weights " + file), HasSubstr("239,580 of 266,200"));
  }
}

TEST_F(ForeignWeights, GoBackUnderTheNamesThatTheyCameWith) {
  train("--model lenet300");
  NamedTensors wrapped = {{"criterion.weight", Tensor::zeros(runtime_, {3})}};
  wrap("net.module.", wrapped);
  save_safetensors(path("w.safetensors"), wrapped);
  EXPECT_THAT(succeed(fmt::format(
                  "prune{} --model lenet300 --weights w.safetensors --flops 0.5 --out cut", kOnce)),
              HasSubstr("Took the tensors under 'net.', and left out criterion.weight"));
  succeed(fmt::format("train{} --weights cut/levels/01 --out more", kOnce));
  succeed("export more out.safetensors");
  EXPECT_THAT(load("out.safetensors"), Contains(Key("net.fc1.weight")));
  EXPECT_EQ(score("--weights out.safetensors --data set"), score("--weights more/levels/00"));
  succeed("export out.safetensors full.safetensors --form full-size");
  EXPECT_EQ(load("full.safetensors").at("net.fc1.weight").size(0), 300);
}

TEST_F(ForeignWeights, OneOfSeveralModelsMustBeNamed) {
  train("--model lenet300");
  NamedTensors both;
  wrap("student.", both);
  wrap("teacher.", both);
  both.at("student.fc3.bias").fill(0);
  save_safetensors(path("w.safetensors"), both);
  const std::string flags = "--model lenet300 --data set --weights w.safetensors";
  EXPECT_THAT(refusal("eval " + flags), HasSubstr("as in w.safetensors:student"));
  EXPECT_EQ(score(flags + ":teacher"), score("--weights run/levels/00"));
  EXPECT_THAT(refusal("eval " + flags + ":pupil"), HasSubstr("has no part 'pupil'"));
}

TEST_F(ForeignWeights, TellTheirModelAndAreScoredOnlyWhole) {
  train("--model resnet18");
  EXPECT_EQ(score("--weights m.safetensors --data set"), score("--weights run/levels/00"));
  EXPECT_THAT(succeed("predict set/val --weights m.safetensors"),
              HasSubstr("Took it for resnet18 from its shapes alone"));
  NamedTensors headless = load("m.safetensors");
  std::erase_if(headless, [](const auto& entry) { return entry.first.starts_with("fc."); });
  save_safetensors(path("h.safetensors"), headless);
  for (const std::string command : {"eval --data set", "predict set/val"}) {
    EXPECT_THAT(refusal(command + " --weights h.safetensors"), HasSubstr("has no fc"));
  }
  EXPECT_THAT(refusal("eval --data set --weights m.safetensors --small-stem"),
              HasSubstr("has no 3x3 conv1.weight"));
  EXPECT_THAT(succeed(fmt::format("train{} --weights h.safetensors --small-stem", kOnce)),
              AllOf(HasSubstr("it has no fc, so a new fc is trained"), HasSubstr("a new 3x3 one")));
}

TEST_F(ForeignWeights, AreOfTheModelThatTheirTrainerNames) {
  fetch("stated_*");
  const std::string eval = "eval --eval-limit 8 --weights stated_";
  EXPECT_THAT(succeed(eval + "ours.pth"),
              HasSubstr("Took it for lenet300, since it has args.model = LeNet-300"));
  for (const auto& [file, setting] :
       {std::pair{"blur.pth", "arch = resnetblur18"},
        {"kwargs.pth", "args.model_kwargs.aa = blur"},
        {"dilated.pth", "hyper_parameters.replace_stride_with_dilation = [0, 1, 1]"}}) {
    EXPECT_THAT(refusal(eval + file), AllOf(HasSubstr(setting), HasSubstr("give --model")));
    succeed(eval + file + " --model lenet300");
  }
}

TEST_F(ForeignWeights, AreNotOfAVariantThatTheirConfigNames) {
  train("--model lenet300");
  for (const char* sizes :
       {R"("pretrained_cfg": {"input_size": [3, 12, 12]})", R"("input_size": [3, 12, 12])"}) {
    replace_file(path("config.json"),
                 fmt::format(R"({{"architecture": "resnetblur18", {}}})", sizes));
    EXPECT_THAT(refusal("eval --data set --weights m.safetensors"),
                HasSubstr("the model 'resnetblur18'"));
    succeed("eval --data set --weights m.safetensors --model lenet300");
  }
}

TEST_F(ForeignWeights, MatchTheirClassesInEitherFormOfUnicode) {
  add_data_set("set", {"cafe\u0301", "caff"});
  succeed(fmt::format("train{} --lr 0.01 --out run --model lenet300", kOnce));
  const std::string before = score("--weights run/levels/00");
  shell("cp -r set other; for s in train val; do mv other/$s/cafe* other/$s/caf\u00e9; done");
  EXPECT_EQ(score("--weights run/levels/00 --data other"), before);
}

TEST_F(ForeignWeights, EvalRefusesTheirClassesInAnotherOrder) {
  train("--model lenet300");
  replace_file(path("order.txt"), "c\na\nb\n");
  EXPECT_THAT(refusal("eval --weights run/levels/00 --classes order.txt"),
              HasSubstr("in another order"));
}

}  // namespace
}  // namespace coppice::test
