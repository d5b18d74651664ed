#pragma once

#include <cstdint>

namespace coppice::nn {

// What a model needs to know of the data.
struct ModelSpec {
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t classes;
};

}  // namespace coppice::nn
