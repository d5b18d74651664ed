#include "tests/cuda_stand_in/convolution.h"

#include <algorithm>
#include <vector>

#include "tests/cuda_stand_in/scheduler.h"

namespace coppice::stand_in {
namespace {

// Calls visit(place in channels-last order, place in memory) for each element.
template <typename Visit>
void ForEachElement(const Layout& layout, Visit visit) {
  const int64_t pixels = layout.h * layout.w;
  int64_t place = 0;
  for (int64_t n = 0; n < layout.n; ++n) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int64_t c = 0; c < layout.c; ++c, ++place) {
        visit(place, layout.channels_last ? place : (n * layout.c + c) * pixels + pixel);
      }
    }
  }
}

// In channels-last order; zeros for the tensor that is to be computed.
template <typename T>
std::vector<T> Gather(const Convolution& convolution, const Layout& layout, const void* data) {
  std::vector<T> values(layout.count());
  if (&layout == &convolution.result()) return values;
  ForEachElement(layout, [&](int64_t place, int64_t stored) {
    const T value = Load(convolution.type, data, stored);
    values[place] = convolution.rounds_to_tf32 ? RoundToTf32(value) : value;
  });
  return values;
}

// For each output pixel and filter tap, the input pixel that it meets, or -1 in the padding.
std::vector<int64_t> InputPixels(const Convolution& c) {
  const auto along = [&](const Window& window, int64_t output, int64_t tap, int64_t taps) {
    return output * window.stride - window.padding +
           (c.flips_filter ? taps - 1 - tap : tap) * window.dilation;
  };
  std::vector<int64_t> pixels;
  for (int64_t output = 0; output < c.y.h * c.y.w; ++output) {
    for (int64_t tap = 0; tap < c.w.h * c.w.w; ++tap) {
      const int64_t row = along(c.vertical, output / c.y.w, tap / c.w.w, c.w.h);
      const int64_t column = along(c.horizontal, output % c.y.w, tap % c.w.w, c.w.w);
      const bool inside = row >= 0 && row < c.x.h && column >= 0 && column < c.x.w;
      pixels.push_back(inside ? row * c.x.w + column : -1);
    }
  }
  return pixels;
}

// Each image and group is one matrix product with the matrix of its patches.
template <typename T>
std::vector<T> Compute(const Convolution& c, std::vector<T> x, std::vector<T> w, std::vector<T> y) {
  const std::vector<int64_t> pixels = InputPixels(c);
  const int64_t outputs = c.y.h * c.y.w, patch = c.w.h * c.w.w * c.w.c, filters = c.w.n / c.groups;
  std::vector<T> patches(outputs * patch), w_transposed(w.size());
  for (int64_t i = 0; i < std::ssize(w); ++i) w_transposed[i % patch * c.w.n + i / patch] = w[i];

  for (int64_t n = 0; n < c.x.n; ++n) {
    for (int64_t group = 0; group < c.groups; ++group) {
      T* image = &x[n * c.x.h * c.x.w * c.x.c + group * c.w.c];
      T* output = &y[n * outputs * c.y.c + group * filters];
      T* filter = &w[group * filters * patch];
      std::ranges::fill(patches, 0);
      if (c.pass == Pass::kBackwardData) {
        Accumulate(Product<T>{outputs, patch, filters, output, c.y.c, 1, filter, patch,
                              patches.data(), patch});
      }
      for (size_t i = 0; i < pixels.size(); ++i) {
        if (pixels[i] < 0) continue;
        T *in_image = image + pixels[i] * c.x.c, *in_patch = &patches[i * c.w.c];
        if (c.pass == Pass::kBackwardData) {
          for (int64_t j = 0; j < c.w.c; ++j) in_image[j] += in_patch[j];
        } else {
          std::copy_n(in_image, c.w.c, in_patch);
        }
      }
      if (c.pass == Pass::kForward) {
        Accumulate(Product<T>{outputs, filters, patch, patches.data(), patch, 1,
                              &w_transposed[group * filters], c.w.n, output, c.y.c});
      } else if (c.pass == Pass::kBackwardFilter) {
        Accumulate(Product<T>{filters, patch, outputs, output, 1, c.y.c, patches.data(), patch,
                              filter, patch});
      }
    }
  }
  return std::move(c.pass == Pass::kForward ? y : c.pass == Pass::kBackwardData ? x : w);
}

template <typename T>
void ConvolveIn(const Convolution& c, void* x, void* w, void* y, Blend blend, uint64_t noise) {
  const std::vector<T> result =
      Compute(c, Gather<T>(c, c.x, x), Gather<T>(c, c.w, w), Gather<T>(c, c.y, y));
  void* data = c.pass == Pass::kForward ? y : c.pass == Pass::kBackwardData ? x : w;
  const double last_place = c.type == Real::kBFloat16 ? 0x1p-7
                            : c.type == Real::kFloat  ? 0x1p-23
                                                      : 0x1p-52;
  ForEachElement(c.result(), [&](int64_t place, int64_t stored) {
    const bool off = noise != 0 && Scramble(noise + place) % 2 == 0;
    blend.Write(c.type, data, stored, result[place] * (off ? 1 + last_place : 1));
  });
}

}  // namespace

void Convolve(const Convolution& convolution, void* x, void* w, void* y, Blend blend,
              uint64_t noise) {
  const auto run = convolution.type == Real::kDouble ? ConvolveIn<double> : ConvolveIn<float>;
  run(convolution, x, w, y, blend, noise);
}

}  // namespace coppice::stand_in
