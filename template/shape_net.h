#pragma once

#include "coppice/nn.h"

// A model: it turns images [N, channels, height, width] into logits [N, classes].
class ShapeNet : public coppice::nn::Sequential {
 public:
  explicit ShapeNet(const coppice::nn::ModelSpec& data) {
    append_stage(data.channels, 16);
    append_stage(16, 32);
    append<coppice::nn::GlobalAvgPool2d>();
    append<coppice::nn::Linear>(32, data.classes);
  }

 private:
  void append_stage(int64_t in, int64_t out) {
    append<coppice::nn::Conv2d>(in, out, 3,
                                coppice::nn::Conv2dOptions{.padding = 1, .bias = false});
    append<coppice::nn::BatchNorm2d>(out);
    append<coppice::nn::ReLU>();
    append<coppice::nn::MaxPool2d>(2);
  }
};
