#include "tensor/cpu/depthwise/loops.h"

#include "tensor/cpu/kernels/lookahead.h"
#include "tensor/cpu/kernels/loops.h"
#include "tensor/cpu/kernels/vector.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

constexpr int kMostPixels = 8;    // As many as leave registers for a row of the filter.
constexpr int64_t kSlack = 1024;  // Bytes further on, for layers whose runs are short.

template <int vectors, class T>
COPPICE_SCALAR void prefetch(const T* from) {
  for (size_t byte = 0; byte < vectors * kLanes * sizeof(T); byte += kLineBytes)
    __builtin_prefetch(reinterpret_cast<const char*>(from) + kSlack + byte);
}

// Not through with_elements(): g++ drops a lambda that does nothing but prefetch.
template <int vectors>
COPPICE_SCALAR void prefetch(const Images& images, int64_t offset) {
  images.is_bf16 ? prefetch<vectors>(static_cast<const BFloat16*>(images.data) + offset)
                 : prefetch<vectors>(static_cast<const float*>(images.data) + offset);
}

// A row of the target is done in runs of adjacent pixels, one vector of channels at a time.
template <int window, int stride, bool is_forward, class T>
class Row {
 public:
  COPPICE_SCALAR Row(const DepthwiseRow& job, const T* source)
      : job_(job), channels_(job.source.channels) {
    const int64_t image = job.row / job.target.height;
    const int64_t row = job.row % job.target.height;
    for (int tap = 0; tap < window; ++tap) {
      const int64_t at = source_of(row, tap);
      if (!joins(row, tap) || at < 0 || at >= job.source.height) continue;
      sources_[rows_] = source + (image * job.source.height + at) % job.source_rows *
                                     job.source.width * channels_;
      taps_[rows_++] = tap * window * kLanes;
    }
  }

  // Each run is a power of two long, so each starts at a multiple of the stride.
  template <int pixels>
  COPPICE_SCALAR void do_from(int64_t column) {
    for (; column + pixels <= job_.target.width; column += pixels) {
      for (int64_t block = 0; block * kLanes < channels_; ++block) {
        const int64_t channel =
            (block + 1) * kLanes < channels_ ? block * kLanes : channels_ - kLanes;
        const int64_t filter = block * window * window * kLanes;
        prefetch_next_run<pixels>(column, block * kLanes);
        if (job_.filters != nullptr) apply<pixels>(column, channel, job_.filters + filter);
        if (!is_forward && job_.filter_grads != nullptr)
          correlate<pixels>(column, channel, job_.filter_grads + filter);
      }
    }
    if constexpr (pixels > 1) do_from<pixels / 2>(column);
  }

 private:
  static constexpr int kPadding = window / 2;

  // Along either axis. In backward, a stride leaves each pixel only some of the taps.
  COPPICE_SCALAR static constexpr bool joins(int64_t target, int tap) {
    return is_forward || (target + kPadding - tap) % stride == 0;
  }
  COPPICE_SCALAR static constexpr int64_t source_of(int64_t target, int tap = kPadding) {
    return is_forward ? target * stride + tap - kPadding : (target + kPadding - tap) / stride;
  }

  // Calls body(pixel, tap, value) for each product with one row of the source. The loops unroll
  // into straight code, which loads each value once.
  template <int pixels, class Body>
  COPPICE_SCALAR void for_each_product(const T* row, int64_t column, const Body& body) const {
    constexpr int kLast = source_of(pixels - 1);
    const int64_t first = source_of(column);
#pragma GCC unroll 32
    for (int at = -kPadding; at <= kLast + kPadding; ++at) {
      if ((at < 0 && first + at < 0) || (at > kLast && first + at >= job_.source.width)) continue;
      Vector value = load(row + (first + at) * channels_);
      asm("" : "+v"(value));  // Or g++ would load it again for each product.
#pragma GCC unroll 8
      for (int tap = 0; tap < window; ++tap) {
        const int pixel =
            is_forward ? (at + kPadding - tap) / stride : at * stride + tap - kPadding;
        if (pixel >= 0 && pixel < pixels && source_of(pixel, tap) == at) body(pixel, tap, value);
      }
    }
  }

  COPPICE_SCALAR int64_t offset_of(int64_t column, int64_t channel) const {
    return (job_.row * job_.target.width + column) * channels_ + channel;
  }

  // The processor cannot follow a run, which hops from pixel to pixel. So each vector of channels
  // fetches its share of the next run, in the order of memory.
  template <int pixels>
  COPPICE_SCALAR void prefetch_next_run(int64_t column, int64_t done) const {
    constexpr int kSourcePixels = source_of(pixels);
    const int64_t ahead = (source_of(column + pixels) + kPadding) * channels_;
#pragma GCC unroll 1
    for (int row = 0; row < rows_; ++row)
      prefetch<kSourcePixels>(sources_[row] + ahead + done * kSourcePixels);
    const int64_t offset = offset_of(column + pixels, done * pixels);
    if (job_.filters != nullptr) prefetch<pixels>(job_.target, offset);
    if (!is_forward && job_.filter_grads != nullptr) prefetch<pixels>(job_.input, offset);
  }

  template <int pixels>
  COPPICE_SCALAR void apply(int64_t column, int64_t channel, const float* filter) const {
    Vector sums[pixels] = {};
#pragma GCC unroll 1
    for (int row = 0; row < rows_; ++row) {
      Vector weights[window];
      for (int tap = 0; tap < window; ++tap)
        weights[tap] = load(filter + taps_[row] + tap * kLanes);
      for_each_product<pixels>(sources_[row] + channel, column, [&](int i, int tap, Vector value) {
        sums[i] += weights[tap] * value;
      });
    }
    with_elements(job_.target, [&](auto* target) {
      target += offset_of(column, channel);
      for (int i = 0; i < pixels; ++i) store(target + i * channels_, sums[i]);
    });
  }

  template <int pixels>
  COPPICE_SCALAR void correlate(int64_t column, int64_t channel, float* grads) const {
    Vector inputs[pixels];
    with_reader(job_.input, [&](const auto* input, const auto& reader_for) {
      const auto read = reader_for(channels_from(channel));
      input += offset_of(column, channel);
      for (int i = 0; i < pixels; ++i) inputs[i] = read(input + i * channels_);
    });
#pragma GCC unroll 1
    for (int row = 0; row < rows_; ++row) {
      float* const taps = grads + taps_[row];
      Vector sums[window];
      for (int tap = 0; tap < window; ++tap) sums[tap] = load(taps + tap * kLanes);
      for_each_product<pixels>(sources_[row] + channel, column, [&](int i, int tap, Vector value) {
        sums[tap] += inputs[i] * value;
      });
      for (int tap = 0; tap < window; ++tap) store(taps + tap * kLanes, sums[tap]);
    }
  }

  DepthwiseRow job_;
  int64_t channels_;
  // The source's rows that are not padding, and where their taps lie in a block's filter.
  int rows_ = 0;
  const T* sources_[window];
  int taps_[window];
};

template <int window, int stride, bool is_forward, class T>
[[gnu::flatten, gnu::noinline]] void do_row(const DepthwiseRow& job, const T* source) {
  Row<window, stride, is_forward, T>(job, source).template do_from<kMostPixels>(0);
}

template <bool is_forward>
void pass(const DepthwiseRow& job) {
  with_elements(job.source, [&](const auto* source) {
    if (job.window == 3) {
      job.stride == 1 ? do_row<3, 1, is_forward>(job, source)
                      : do_row<3, 2, is_forward>(job, source);
    } else {
      job.stride == 1 ? do_row<5, 1, is_forward>(job, source)
                      : do_row<5, 2, is_forward>(job, source);
    }
  });
}

}  // namespace

const DepthwiseLoops kDepthwiseLoops = {
    .forward = pass<true>,
    .backward = pass<false>,
};

}  // namespace coppice::cpu::COPPICE_ISA
