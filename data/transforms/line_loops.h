#pragma once

#include <cstdint>
#include <span>

// The inner loops of resize(). Their arithmetic is on integers, so each version gives the same
// bytes.
namespace coppice::data {

// Lines of bytes, each `stride` after the last.
template <class Byte>
struct Lines {
  Byte* line(int64_t i) const { return first + i * stride; }

  Byte* first;
  int64_t stride;
};

// output[x] = the sum of weights[i] * input.line(i)[x], rounded and clamped to a byte.
using BlendLines = void (*)(Lines<const uint8_t> input, std::span<const int32_t> weights,
                            uint8_t* output, int64_t length);

void blend_lines_portable(Lines<const uint8_t> input, std::span<const int32_t> weights,
                          uint8_t* output, int64_t length);
// AVX2's if the processor has it.
BlendLines fastest_blend_lines();

// output.line(x)[y] = input.line(y)[x], for `count` input lines of `length` bytes.
void transpose_bytes(Lines<const uint8_t> input, int64_t count, int64_t length,
                     Lines<uint8_t> output);

}  // namespace coppice::data
