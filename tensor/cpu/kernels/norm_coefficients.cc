#include "tensor/cpu/kernels/norm_coefficients.h"

#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

namespace coppice::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// rest(channel, scale) gives the shift and the slope.
template <class Rest>
NormCoefficients fill(const kernel::ChannelStatistics& statistics, const View& weight,
                      Scratch& room, const Rest& rest) {
  const int64_t pitch = divide_up(weight.count(), kLineFloats) * kLineFloats;
  float* const mean = room.get<float>(4 * pitch);
  float* const scale = mean + pitch;
  float* const shift = scale + pitch;
  float* const slope = shift + pitch;
  for (int64_t c = 0, channels = weight.count(); c < channels; ++c) {
    mean[c] = statistics.mean.as<float>()[c];
    scale[c] = weight.as<float>()[c] * inverse_deviation(statistics, c);
    std::tie(shift[c], slope[c]) = rest(c, scale[c]);
  }
  return {mean, scale, shift, slope};
}

}  // namespace

float inverse_deviation(const kernel::ChannelStatistics& statistics, int64_t channel) {
  return static_cast<float>(
      1 / std::sqrt(statistics.variance.as<float>()[channel] + statistics.epsilon));
}

NormCoefficients coefficients_of(const kernel::Normalize& call, Scratch& room) {
  return fill(call.statistics, call.weight, room,
              [&](int64_t c, float) { return std::pair{call.bias.as<float>()[c], 0.0F}; });
}

NormCoefficients coefficients_of(const kernel::NormalizeBackwardInput& call, Scratch& room) {
  return fill(call.statistics, call.weight, room, [&](int64_t c, float scale) {
    const auto share_of = [&](const View& sums) {
      return call.share == 0 ? 0 : -call.share * scale * sums.as<float>()[c];
    };
    const double slope = share_of(call.grad_weight) * inverse_deviation(call.statistics, c);
    return std::pair{static_cast<float>(share_of(call.grad_bias)), static_cast<float>(slope)};
  });
}

PendingNorm pending(const kernel::Normalize& call, Scratch& room) {
  return {.k = coefficients_of(call, room),
          .lowest = call.activation == kernel::Activation::kNone ? -kInfinity : 0,
          .highest = call.activation == kernel::Activation::kRelu6 ? 6 : kInfinity};
}

PendingNorm pending(const kernel::NormalizeBackwardInput& call, Scratch& room) {
  return {.k = coefficients_of(call, room),
          .is_backward = true,
          .to_grad = reinterpret_cast<intptr_t>(call.grad.data) -
                     reinterpret_cast<intptr_t>(call.input.data)};
}

}  // namespace coppice::cpu
