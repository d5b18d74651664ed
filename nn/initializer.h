#pragma once

#include <cstdint>
#include <vector>

#include "tensor/types/random.h"

namespace coppice::nn {

// How a parameter's first values are drawn.
class Initializer {
 public:
  static Initializer constant(double value) { return {Kind::kConstant, value}; }
  // Between -bound and bound.
  static Initializer uniform(double bound) { return {Kind::kUniform, bound}; }
  static Initializer normal(double deviation) { return {Kind::kNormal, deviation}; }
  // PyTorch's default for the weights and biases of linear and convolution layers.
  static Initializer for_fan_in(int64_t fan_in);
  // The uniform distribution of Glorot and Bengio (2010).
  static Initializer xavier(int64_t fan_in, int64_t fan_out);

  // Elements [begin, end) in memory order. Each depends on the key and its index alone, so a shard
  // can be made without the rest.
  std::vector<float> draw(RandomKey key, int64_t begin, int64_t end) const;

 private:
  enum class Kind { kConstant, kUniform, kNormal };
  Initializer(Kind kind, double scale) : kind_(kind), scale_(static_cast<float>(scale)) {}

  Kind kind_;
  float scale_;
};

}  // namespace coppice::nn
