#pragma once

#include "autograd/ops/pooling.h"
#include "nn/module.h"

namespace coppice::nn {

using coppice::PoolOptions;

// max_pool2d() as a layer.
class MaxPool2d : public Module {
 public:
  explicit MaxPool2d(Size2d window, const PoolOptions& options = {})
      : window_(window), options_(options) {}

  Variable forward(const Variable& input) override { return max_pool2d(input, window_, options_); }

 private:
  Size2d window_;
  PoolOptions options_;
};

// avg_pool2d() as a layer.
class AvgPool2d : public Module {
 public:
  explicit AvgPool2d(Size2d window, const PoolOptions& options = {})
      : window_(window), options_(options) {}

  Variable forward(const Variable& input) override { return avg_pool2d(input, window_, options_); }

 private:
  Size2d window_;
  PoolOptions options_;
};

// Turns [N, C, H, W] into [N, C].
class GlobalAvgPool2d : public Module {
 public:
  Variable forward(const Variable& input) override { return global_avg_pool2d(input); }
};

}  // namespace coppice::nn
