#pragma once

#include <functional>
#include <ostream>

#include "nn/models/models.h"

namespace coppice::test {

// A model at its published size, and in a form of the same parts that runs in a moment.
struct PublishedModel {
  using Make = std::function<std::unique_ptr<nn::Module>(const nn::ModelSpec&, bool is_small)>;

  std::unique_ptr<nn::Module> declare_whole() const {
    return make({3, side, side, classes}, false);
  }
  std::unique_ptr<nn::Module> declare_small() const { return make({3, side, side, 10}, true); }
  Shape batch_shape(int64_t images) const { return {images, 3, side, side}; }
  friend void PrintTo(const PublishedModel& model, std::ostream* out) { *out << model.name; }

  std::string name;
  Make make;
  int64_t side;  // Of the small form's images.
  int64_t classes = 1000;
};

// Those of tests/fixtures/make_model_fixtures.py.
inline std::vector<PublishedModel> published_models() {
  using Spec = const nn::ModelSpec&;
  const auto vgg = [](int depth, bool for_cifar) {
    return [=](Spec spec, bool is_small) {
      return nn::vgg_bn(spec, {depth, for_cifar, is_small ? 4 : 64});
    };
  };
  const auto resnet = [](const nn::ResNetConfig& whole) {
    nn::ResNetConfig small = whole;
    small.blocks_per_stage = {2, 1};
    return [=](Spec spec, bool is_small) { return nn::resnet(spec, is_small ? small : whole); };
  };
  const auto wide_resnet = [](Spec spec, bool is_small) {
    return is_small ? nn::wide_resnet(spec, 16, 2) : nn::wide_resnet(spec, 28, 10);
  };
  const auto as_it_is = [](auto make) { return [=](Spec spec, bool) { return make(spec); }; };
  return {{"vgg16_bn", vgg(16, false), 96},
          {"vgg19_bn", vgg(19, false), 33},
          {"vgg16_bn_cifar", vgg(16, true), 32, 10},
          {"vgg19_bn_cifar", vgg(19, true), 32, 10},
          {"wide_resnet50_2", resnet(nn::wide_resnet50_2_config()), 17},
          {"wide_resnet28_10", wide_resnet, 9, 10},
          {"resnext50_32x4d", resnet(nn::resnext50_32x4d_config()), 17},
          {"mobilenet_v2", as_it_is(nn::mobilenet_v2), 33},
          {"mobilenet_v3_small", as_it_is(nn::mobilenet_v3_small), 33},
          {"mobilenet_v3_large", as_it_is(nn::mobilenet_v3_large), 33}};
}

}  // namespace coppice::test
