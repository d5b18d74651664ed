#pragma once

#include <cstdint>
#include <string>

namespace coppice::app {

// The model and its first weights.
struct ModelArea {
  std::string model = "resnet20";
  bool small_stem = false;
  std::string weights;
  bool bare_weights = false;
  std::string masks;
  bool has_new_head =
      false;  // Whether the weights' last layer is for other classes than the data's.
  int64_t seed = 1;
};

}  // namespace coppice::app
