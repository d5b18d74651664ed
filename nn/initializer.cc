#include "nn/initializer.h"

#include <cmath>

namespace coppice::nn {

Initializer Initializer::for_fan_in(int64_t fan_in) {
  return uniform(fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
}

Initializer Initializer::xavier(int64_t fan_in, int64_t fan_out) {
  return uniform(std::sqrt(6 / static_cast<double>(fan_in + fan_out)));
}

std::vector<float> Initializer::draw(RandomKey key, int64_t begin, int64_t end) const {
  std::vector<float> values(end - begin, scale_);
  if (kind_ == Kind::kConstant) return values;
  for (int64_t index = begin; index < end; ++index) {
    Random random(key, index);
    values[index - begin] *= kind_ == Kind::kNormal ? random.normal() : 2 * random.uniform() - 1;
  }
  return values;
}

}  // namespace coppice::nn
