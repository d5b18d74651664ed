#pragma once

#include <cstdint>

namespace coppice::cpu {

// Channels-last images of fp32 or bf16, as the innermost loops see them. A convolution's weights
// are such images too: one for each output channel.
struct Images {
  void* data;
  bool is_bf16;
  int64_t count;
  int64_t height;
  int64_t width;
  int64_t channels;
};

}  // namespace coppice::cpu
