#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "nn/parameter.h"

namespace coppice::dist {

// What the masks of some parameters prune, as short text that ranks can compare.
class MaskDigest {
 public:
  explicit MaskDigest(std::vector<nn::Parameter> parameters) : parameters_(std::move(parameters)) {}

  // A line for each parameter that has lost weights. It reads the masks back from the device only
  // if one has changed since the last call.
  const std::string& text();

 private:
  std::vector<nn::Parameter> parameters_;
  std::vector<int64_t> stamps_;  // Of the masks that `text_` describes.
  std::string text_;
};

}  // namespace coppice::dist
