#include "apps/run/weights.h"
#include "apps/run/stated_model.h"
#include "apps/run/weights_file.h"
#include "base/file.h"
#include "base/strings.h"
#include "nn/models/models.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using namespace test;

class Weights : public ::testing::Test {
 protected:
  std::unique_ptr<nn::Module> make(int64_t classes, uint64_t seed) {
    auto model =
        nn::resnet({3, 8, 8, classes},
                   {nn::ResNetConfig::Family::kCifar, nn::ResNetConfig::Block::kBasic, {1}});
    model->initialize(runtime_, seed);
    return model;
  }

  std::string saved(const NamedTensors& state) const {
    save_safetensors(folder_ + "/model.safetensors", state);
    return folder_ + "/model.safetensors";
  }

  std::string refusal_of(const NamedTensors& state) {
    return input_error_of([&] { load_weights(*make(4, 1), saved(state), 4); });
  }

  Runtime runtime_{cpu_device()};
  std::string folder_ = fresh_folder();
};

TEST_F(Weights, LoadFromBf16UnderDdpsPrefixAndWithoutCounters) {
  const NamedTensors source = make(4, 2)->state_dict();
  NamedTensors stored;
  for (const auto& [name, tensor] : source) {
    if (is_floating(tensor.dtype())) stored["module." + name] = tensor.to(DType::kBFloat16);
  }
  const auto model = make(4, 1);
  EXPECT_FALSE(load_weights(*model, saved(stored), 4));
  for (const auto& [name, tensor] : model->state_dict()) {
    EXPECT_TRUE(is_close(tensor, source.at(name).to(DType::kBFloat16), 0)) << name;
  }
}

TEST_F(Weights, ForOtherClassesLeaveTheHeadNewAndDense) {
  const auto source = make(7, 2);
  nn::prune_by_magnitude(*source, 0.5);
  save_safetensors(folder_ + "/masks.safetensors", nn::masks_of(*source));
  const auto model = make(4, 1);
  const OtherHead head = load_weights(*model, saved(source->state_dict()), 4).value_or(OtherHead{});
  EXPECT_EQ(head.layer, "fc");
  EXPECT_EQ(head.classes, 7);

  const NamedTensors fresh = make(4, 1)->state_dict();
  const NamedTensors trained = source->state_dict();
  for (const auto& [name, tensor] : model->state_dict()) {
    EXPECT_TRUE(is_close(tensor, (name.starts_with("fc.") ? fresh : trained).at(name), 0)) << name;
  }
  EXPECT_TRUE(nn::masks_of(*model).contains("conv1.weight"));
  EXPECT_FALSE(nn::masks_of(*model).contains("fc.weight"));
}

TEST_F(Weights, ThatDoNotFitAreNamed) {
  NamedTensors state = make(7, 2)->state_dict();
  state.erase("bn1.bias");
  state["conv1.weight"] = Tensor::zeros(runtime_, {16, 1, 3, 3});
  EXPECT_THAT(refusal_of(state),
              AllOf(HasSubstr("bn1.bias is missing"), HasSubstr("conv1.weight is [16, 1, 3, 3]"),
                    ::testing::Not(HasSubstr("fc."))));
  state = make(4, 2)->state_dict();
  state["stem.weight"] = state.extract("conv1.weight").mapped();
  EXPECT_THAT(refusal_of(state),
              ::testing::ContainsRegex(R"(stem.weight \[16, 3, 3, 3\] +conv1.weight)"));
  // A head of another width belongs to another model.
  state = make(7, 2)->state_dict();
  state["fc.weight"] = Tensor::zeros(runtime_, {7, 32});
  EXPECT_THAT(refusal_of(state), HasSubstr("fc.weight is [7, 32]"));
  EXPECT_THAT(input_error_of([] { locate_weights("ResNet50_Weights.IMAGENET1K_V2"); }),
              HasSubstr("Give the .pth"));
}

TEST_F(Weights, KeepAHeadThatHasDropoutBeforeIt) {
  const NamedTensors source = make(4, 2)->state_dict();
  NamedTensors state = source;
  for (const std::string part : {"weight", "bias"})
    state["fc.1." + part] = state.extract("fc." + part).mapped();
  const auto model = make(4, 1);
  EXPECT_FALSE(load_weights(*model, saved(state), 4));
  EXPECT_TRUE(is_close(model->state_dict().at("fc.weight"), source.at("fc.weight"), 0));
}

TEST_F(Weights, LoseOnlyWhatNoLayerWouldUse) {
  const auto with = [&](const std::string& name, const Shape& shape) {
    NamedTensors state = make(4, 2)->state_dict();
    state[name] = Tensor::zeros(runtime_, shape);
    return refusal_of(state);
  };
  EXPECT_EQ(with("n_averaged", {}), "(no error)");
  EXPECT_EQ(with("normalize.mean", {1, 3, 1, 1}), "(no error)");
  for (const std::string name : {"layer1.0.se.weight", "layer1.gamma", "neck.bias", "dist_token"}) {
    EXPECT_THAT(with(name, {16}), HasSubstr(name + " is not in the model"));
  }
  EXPECT_THAT(with("attention.weight", {16, 16}), HasSubstr("is not in the model"));
}

TEST_F(Weights, ThatDoNotFitSayWhyIfTheCauseIsKnown) {
  const auto model = nn::resnet(
      {3, 8, 8, 4}, {nn::ResNetConfig::Family::kImageNet, nn::ResNetConfig::Block::kBasic, {1}});
  model->initialize(runtime_, 1);
  NamedTensors state = model->state_dict();
  state["conv1.weight"] = Tensor::zeros(runtime_, {64, 3, 3, 3});
  EXPECT_THAT(input_error_of([&] { load_weights(*model, saved(state), 4); }),
              HasSubstr("give --small-stem"));
  EXPECT_THAT(
      refusal_of({{"conv_head.bias", Tensor::zeros(runtime_, {8})},
                  {"blocks.2.0.se.conv_reduce.weight", Tensor::zeros(runtime_, {8, 8, 1, 1})}}),
      HasSubstr("timm's MobileNetV3, whose batch norms"));
}

TEST_F(Weights, OfTimmsVggAndMobileNetV2GiveItsLogitsAndGoBack) {
  const nn::ModelSpec spec{3, 96, 96, 10};
  for (const std::string naming : {"timm_vgg", "timm_mobilenet_v2"}) {
    NamedTensors stored;
    for (const std::string& line :
         split(read_file("tests/fixtures/" + naming + "_names.txt", 1 << 20), '\n')) {
      if (line.empty() || line.ends_with("[]")) continue;
      const std::string name = line.substr(0, line.find(' '));
      Shape shape;
      for (const std::string& size : split(line.substr(name.size() + 2), ','))
        shape.push_back(std::stoi(size));
      stored[name] = name.find("running") == name.npos
                         ? hashed_parameter(runtime_, name, shape)
                         : Tensor::full(runtime_, shape, name.ends_with("var") ? 0.25 : 0);
    }
    const auto model =
        naming == "timm_vgg" ? nn::vgg_bn(spec, {16, false, 4}) : nn::mobilenet_v2(spec);
    model->initialize(runtime_, 1);
    model->eval();
    EXPECT_FALSE(load_weights(*model, saved(stored), spec.classes));
    const Variable logits = (*model)(hashed(runtime_, "images", {2, 3, 96, 96}, DType::kFloat32));
    EXPECT_TRUE(is_close(logits.value(), load_fixture(runtime_, "timm").at(naming), 1e-5))
        << naming;

    const nn::SparseState back = to_stored_names({lazily(model->state_dict())}, {"", naming}, "");
    for (const auto& [name, tensor] : stored) {
      EXPECT_EQ(back.weights.at(name).shape, tensor.shape()) << name;
      EXPECT_TRUE(is_close(back.weights.at(name).get(), tensor, 0)) << name;
    }
  }
}

// The files of make_checkpoint_fixtures.py.
class Checkpoints : public Weights {
 protected:
  static std::string file(const std::string& name) {
    return locate_weights("tests/fixtures/checkpoints/" + name);
  }

  std::unique_ptr<nn::Module> narrow_resnet(const std::string& name, int64_t channels = 3) {
    using Block = nn::ResNetConfig::Block;
    nn::ResNetConfig config{nn::ResNetConfig::Family::kImageNet, Block::kBasic, {1}};
    if (name == "sharded") config = {config.family, Block::kBottleneck, {1, 1}};
    auto model = nn::resnet({channels, 16, 16, 3}, config);
    nn::Shapes shapes = shapes_in(*model, file(name));
    shapes.at("conv1.weight")[1] = channels;
    shapes.erase("n_averaged");
    model->resize(shapes);
    model->initialize(runtime_, 1);
    model->eval();
    load_weights(*model, file(name), 3);
    return model;
  }

  std::vector<std::string> notes(const std::string& name) {
    return notes_on_starting_point(*narrow_resnet(name), {.weights = file(name)}, {3});
  }

  Tensor images_ = hashed(runtime_, "images", {2, 3, 16, 16}, DType::kFloat32);
  NamedTensors logits_ = load_safetensors(runtime_, file("logits.safetensors"));
};

TEST_F(Checkpoints, GiveTheLogitsThatTheyGiveInPython) {
  for (const std::string name :
       {"torchvision.pth", "torchvision.pth:model_ema", "lightning.ckpt", "timm.pth.tar",
        "legacy.pth", "module.pt", "pruned.pth", "sharded"}) {
    EXPECT_TRUE(is_close((*narrow_resnet(name))(images_).value(), logits_.at(name), 1e-5)) << name;
  }
}

TEST_F(Checkpoints, InColourTakeGreyImagesAsThreeEqualChannels) {
  const Variable logits = (*narrow_resnet("pruned.pth", 1))(images_.slice(1, 0, 1));
  EXPECT_TRUE(is_close(logits.value(), logits_.at("grey"), 1e-5));
}

TEST_F(Checkpoints, SayWhatWasDoneToThem) {
  EXPECT_THAT(notes("torchvision.pth"), ElementsAre(HasSubstr("'model', and not model_ema")));
  EXPECT_THAT(
      notes("lightning.ckpt"),
      ElementsAre(HasSubstr("'state_dict'"), HasSubstr("'model.', and left out criterion.weight")));
  EXPECT_THAT(notes("pruned.pth"), ElementsAre(HasSubstr("Holding the masks of fc.bias")));
  EXPECT_THAT(notes("sharded"), ElementsAre(HasSubstr("transformers' names")));
}

TEST_F(Checkpoints, WithACardHaveTheNamesThatItGives) {
  const std::string path = file("named.safetensors");
  const StoredNames names = read_model_card(path).names;
  EXPECT_EQ(names, (StoredNames{"net.", "transformers_resnet"}));
  const nn::SparseState own = from_stored_names(open_weights(runtime_, path), names, path);
  const auto model = narrow_resnet("sharded");
  for (const auto& [name, tensor] : model->state_dict())
    EXPECT_TRUE(is_close(own.weights.at(name).get(), tensor, 0)) << name;
}

TEST_F(Checkpoints, SavedByTimmWithNoArgumentsLeaveTheirModelOpen) {
  EXPECT_EQ(stated_model(file("timm.pth.tar"), {"resnet18"}).setting, "");
  EXPECT_EQ(stated_model(file("timm.pth.tar"), {"vgg16_bn"}).setting, "arch = resnet");
}

TEST_F(Checkpoints, GiveTheirMasksAlone) {
  const auto model = narrow_resnet("module.pt");
  load_mask_file(*model, file("pruned.pth"));
  const NamedTensors state = model->state_dict();
  EXPECT_EQ(std::ranges::count(state.at("conv1.weight").to_vector<float>(), 0), 147);
  EXPECT_EQ(std::ranges::count(state.at("fc.bias").to_vector<float>(), 0), 1);
}

TEST_F(Checkpoints, OfVitsGoToOurNamesAndBackWithTheirMasks) {
  for (const auto& [name, pruned] :
       {std::pair{"vit_timm", "blocks.1.attn.qkv.weight"},
        {"vit_transformers", "vit.encoder.layer.1.attention.attention.key.weight"}}) {
    NamedTensors stored = load_fixture(runtime_, name);
    stored.erase("logits");
    const Tensor mask = Tensor::zeros(runtime_, stored.at(pruned).shape(), {DType::kBool});
    const auto model = nn::vit({3, 8, 8, 5}, {4, 2, 2, 6, 12});
    const Fit fit = under_own_names({lazily(stored), lazily({{pruned, mask}})}, *model, name);
    const Tensor own =
        fit.state.masks.at("encoder.layers.encoder_layer_1.self_attention.in_proj_weight").get();
    EXPECT_EQ(std::ranges::count(own.to_vector<uint8_t>(), 0), mask.count());

    const nn::SparseState back = to_stored_names(fit.state, fit.names, name);
    EXPECT_EQ(back.weights.size(), stored.size());
    for (const auto& [key, tensor] : stored) {
      EXPECT_TRUE(is_close(back.weights.at(key).get(), tensor, 0)) << key;
    }
    EXPECT_TRUE(is_close(back.masks.at(pruned).get(), mask, 0));
  }
}

}  // namespace
}  // namespace coppice::app
