#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "nn/models/models.h"

namespace coppice::nn {
namespace {

constexpr int64_t kPooledSide = 7;

std::array<int, 5> convolutions_per_stage(int depth) {
  switch (depth) {
    case 11: return {1, 1, 2, 2, 2};
    case 13: return {2, 2, 2, 2, 2};
    case 16: return {2, 2, 3, 3, 3};
    case 19: return {2, 2, 4, 4, 4};
    default: fail_fmt("vgg_bn: no VGG of depth {} is published", depth);
  }
}

// PyTorch's adaptive average pooling, along one axis. Windows may overlap, and differ in length.
Variable pooled_along(const Variable& x, int axis) {
  const int64_t side = x.size(axis);
  if (side == kPooledSide) return x;
  std::vector<Variable> windows;
  for (int64_t i = 0; i < kPooledSide; ++i) {
    const int64_t end = ((i + 1) * side + kPooledSide - 1) / kPooledSide;
    windows.push_back(mean(slice(x, axis, i * side / kPooledSide, end), axis, /*keepdim=*/true));
  }
  return cat(windows, axis);
}

// A convolution that also runs the norm and the ReLU after it, so that the three are checkpointed
// as one. It cannot own the norm, because torchvision's names put them side by side.
class ConvBlock : public Conv2d {
 public:
  ConvBlock(int64_t in, int64_t out)
      : Conv2d(
            in, out, 3,
            {.padding = 1,
             .weight_initializer = Initializer::normal(std::sqrt(2 / static_cast<double>(9 * out))),
             .bias_initializer = Initializer::constant(0)}) {}

  void follow_with(BatchNorm2d& norm) { norm_ = &norm; }

  Variable forward(const Variable& input) override {
    return norm_->forward(Conv2d::forward(input), {.relu = true});
  }
  bool is_block() const override { return true; }

 private:
  BatchNorm2d* norm_ = nullptr;
};

LinearOptions linear_options() {
  return {.weight_initializer = Initializer::normal(0.01),
          .bias_initializer = Initializer::constant(0)};
}

// It has most of the weights, so FSDP should hold it only while it runs.
class Classifier : public Sequential {
 public:
  Classifier(int64_t in, int64_t hidden, int64_t classes) {
    for (const int64_t inputs : {in, hidden}) {
      append<Linear>(inputs, hidden, linear_options());
      append<ReLU>();
      append<Dropout>(0.5);
    }
    append<Linear>(hidden, classes, linear_options());
  }

  bool is_block() const override { return true; }
};

class Vgg : public Module {
 public:
  Vgg(const ModelSpec& spec, const VggConfig& config) : for_cifar_(config.for_cifar) {
    // Each pool halves the image.
    if (const int64_t least = for_cifar_ ? 16 : 32; std::min(spec.height, spec.width) < least) {
      refuse_fmt(
          "this VGG needs images of at least {} pixels a side, not {}x{}. Resize them, or choose "
          "another model.",
          least, spec.height, spec.width);
    }
    auto& features = add<Sequential>("features");  // It only names and owns the layers.
    int64_t channels = spec.channels;
    int64_t width = config.width;
    for (const int convolutions : convolutions_per_stage(config.depth)) {
      for (int i = 0; i < convolutions; ++i) {
        auto& block = features.append<ConvBlock>(channels, width);
        block.follow_with(features.append<BatchNorm2d>(width));
        features.append<ReLU>();
        layers_.push_back(&block);
        channels = width;
      }
      layers_.push_back(&features.append<MaxPool2d>(2));
      width = std::min(2 * width, 8 * config.width);
    }
    if (for_cifar_) {
      layers_.pop_back();
      classifier_ = &add<Linear>("classifier", channels, spec.classes, linear_options());
    } else {
      classifier_ = &add<Classifier>("classifier", channels * kPooledSide * kPooledSide,
                                     64 * config.width, spec.classes);
    }
  }

  Variable forward(const Variable& images) override {
    Variable x = images;
    for (Module* layer : layers_) x = (*layer)(x);
    return (*classifier_)(for_cifar_ ? global_avg_pool2d(x)
                                     : flatten(pooled_along(pooled_along(x, 2), 3), 1));
  }

 private:
  bool for_cifar_;
  std::vector<Module*> layers_;
  Module* classifier_ = nullptr;
};

}  // namespace

std::unique_ptr<Module> vgg_bn(const ModelSpec& spec, const VggConfig& config) {
  return std::make_unique<Vgg>(spec, config);
}

}  // namespace coppice::nn
