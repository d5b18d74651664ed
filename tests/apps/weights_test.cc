#include "apps/run/weights.h"
#include "nn/models/models.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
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
  NamedTensors wrapped;
  for (const auto& [name, tensor] : make(4, 2)->state_dict()) wrapped["encoder." + name] = tensor;
  EXPECT_THAT(refusal_of(wrapped), AllOf(HasSubstr("encoder.bn1.bias is not in the model"),
                                         HasSubstr("without 'encoder.'")));
  // A head of another width belongs to another model.
  state = make(7, 2)->state_dict();
  state["fc.weight"] = Tensor::zeros(runtime_, {7, 32});
  EXPECT_THAT(refusal_of(state), HasSubstr("fc.weight is [7, 32]"));
  EXPECT_THAT(
      input_error_of([&] { load_weights(*make(4, 1), "ResNet50_Weights.IMAGENET1K_V2", 4); }),
      HasSubstr("downloads nothing"));
}

}  // namespace
}  // namespace coppice::app
