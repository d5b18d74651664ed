#include "tensor/cpu/direct/convolution.h"

#include <span>
#include <vector>

#include "tensor/cpu/direct/loops.h"
#include "tensor/cpu/gemm/gemm.h"

namespace coppice::cpu {
namespace {

// A panel of this many pixels stays in the L1 cache, beside their inputs.
constexpr int64_t kBandPixels = 256;
constexpr int64_t kLeastPixels = 16;  // Of an image, since no band spans two.
// Each band goes through all the weights, or all their gradients, so they must stay in the L2.
constexpr int64_t kMostWeights = int64_t{1} << 17;
constexpr int64_t kMostGrads = int64_t{1} << 15;

// How taps join the target's pixels to the source's, along one axis. In backward, a stride leaves
// each pixel only some of the taps, and the pixels that share theirs are a phase.
struct Axis {
  Axis(const ConvLayer& layer, Direction direction, int axis)
      : taps(axis == 0 ? layer.weight.height : layer.weight.width),
        phases(direction == Direction::kForward ? 1 : layer.geometry.stride[axis]),
        step(layer.geometry.stride[axis] / phases),
        sign(direction == Direction::kForward ? 1 : -1),
        padding(layer.geometry.padding[axis]),
        margin(divide_up(std::max<int64_t>({0, -shift(0), -shift(taps - 1)}), phases)) {}

  int64_t shift(int64_t tap) const { return sign * (tap - padding); }
  bool joins(int64_t phase, int64_t tap) const { return (phase + shift(tap)) % phases == 0; }
  // These two add up to a place in the padded source.
  int64_t of_pixel(int64_t pixel) const { return pixel / phases * step; }
  int64_t of_tap(int64_t phase, int64_t tap) const {
    return (phase + shift(tap) + margin * phases) / phases;
  }
  // The places that so many pixels reach.
  int64_t span(int64_t pixels) const {
    return of_pixel(pixels - 1) + std::max(of_tap(phases - 1, 0), of_tap(phases - 1, taps - 1)) + 1;
  }

  int64_t taps;
  int64_t phases;
  int64_t step;
  int64_t sign;
  int64_t padding;
  int64_t margin;  // Of zeros, before the source's first pixel.
};

// The target is cut into bands of whole rows. For each, the source's rows are copied to scratch.
struct Bands {
  Bands(const ConvLayer& layer, Direction direction)
      : source(layer.source(direction)),
        target(layer.target(direction)),
        down(layer, direction, 0),
        across(layer, direction, 1),
        height(down.phases * divide_up(divide_up(target.height, down.phases),
                                       divide_up(target.height * target.width,
                                                 kBandPixels * down.phases * across.phases))),
        per_image(divide_up(target.height, height)),
        pitch(across.span(target.width) * source.channels) {}

  int64_t count() const { return target.count * per_image; }
  int64_t staged_floats() const {
    return divide_up(down.span(height) * pitch, kLineFloats) * kLineFloats;
  }

  // Both count rows through all the images.
  Range target_rows(int64_t band) const {
    const int64_t image = band / per_image * target.height;
    const int64_t top = band % per_image * height;
    return {image + top, image + std::min(top + height, target.height)};
  }
  Range source_rows(int64_t band) const {
    const auto inside = [&](int64_t row) {
      return band / per_image * source.height + std::clamp<int64_t>(row, 0, source.height);
    };
    return {inside(top_of(band)), inside(top_of(band) + down.span(height))};
  }

  // Copies the source's rows as floats, with zeros for padding.
  void stage(const Loops& loops, int64_t band, float* to) const {
    const int64_t length = source.width * source.channels;
    const int64_t left = std::min(across.margin * source.channels, pitch);
    const int64_t top = top_of(band);
    for (int64_t row = top; row < top + down.span(height); ++row, to += pitch) {
      const int64_t copied = row >= 0 && row < source.height ? std::min(length, pitch - left) : 0;
      std::fill_n(to, left, 0.0F);
      if (copied > 0) {
        loops.read_pixels(source, (band / per_image * source.height + row) * length, to + left,
                          copied);
      }
      std::fill(to + left + copied, to + pitch, 0.0F);
    }
  }

  int64_t top_of(int64_t band) const {
    return down.of_pixel(band % per_image * height) - down.margin;
  }

  Images source;
  Images target;
  Axis down;
  Axis across;
  int64_t height;
  int64_t per_image;
  int64_t pitch;  // Of the staged rows.
};

// One phase of a band, as a matrix product. A term is one tap of one channel of the source.
struct Phase {
  void lay_out(const ConvLayer& layer, Direction direction, const Bands& bands, int64_t index) {
    const auto& [source, target, down, across, height, per_image, pitch] = bands;
    const int64_t first_row = index / across.phases;
    const int64_t first_column = index % across.phases;
    for (auto* table : {&pixels, &targets, &terms, &weights}) table->clear();
    for (int64_t row = first_row; row < height; row += down.phases) {
      for (int64_t column = first_column; column < target.width; column += across.phases) {
        pixels.push_back(down.of_pixel(row) * pitch + across.of_pixel(column) * source.channels);
        targets.push_back((row * target.width + column) * target.channels);
      }
    }
    const int64_t weight_step =
        direction == Direction::kForward ? 1 : layer.weights() / layer.weight.count;
    for (int64_t row = 0; row < down.taps; ++row) {
      for (int64_t column = 0; column < across.taps; ++column) {
        if (!down.joins(first_row, row) || !across.joins(first_column, column)) continue;
        const int64_t tap = down.of_tap(first_row, row) * pitch +
                            across.of_tap(first_column, column) * source.channels;
        for (int64_t channel = 0; channel < source.channels; ++channel) {
          terms.push_back(tap + channel);
          weights.push_back((row * across.taps + column) * layer.weight.channels +
                            channel * weight_step);
        }
      }
    }
  }

  // An image's last band may be short.
  int64_t pixels_in(const Bands& bands, Range rows) const {
    const int64_t end = rows.size() * bands.target.width * bands.target.channels;
    return std::ranges::lower_bound(targets, end) - targets.begin();
  }

  std::vector<int64_t> pixels;   // Where each pixel is in the staged rows,
  std::vector<int64_t> targets;  // and in the target's.
  std::vector<int64_t> terms;    // Where each term is in the staged rows,
  std::vector<int64_t> weights;  // and among the weights, for the target's first channel.
};

void* row_of(const Images& images, int64_t row, int64_t channel = 0) {
  return static_cast<std::byte*>(images.data) +
         (row * images.width * images.channels + channel) * (images.is_bf16 ? 2 : 4);
}

class DirectConvolution final : public ConvAlgorithm {
 public:
  using ConvAlgorithm::ConvAlgorithm;

  bool suits(const ConvCall& call) override {
    const ConvLayer& layer = call.layer;
    const int64_t most_weights = call.pass == Pass::kBackwardWeight ? kMostGrads : kMostWeights;
    if (layer.geometry.groups != 1 || layer.geometry.dilation != kOnes || layer.is_pointwise() ||
        layer.weights() > most_weights || layer.output.height * layer.output.width < kLeastPixels) {
      return false;
    }
    // A stem's input gradient would fill little of a vector. Other layers were measured on AVX2.
    return layer.input.channels < 4 ? call.pass != Pass::kBackwardInput
                                    : Gemm::suits(context_.loops);
  }

  void run(const ConvCall& call) override {
    const Direction direction =
        call.pass == Pass::kBackwardInput ? Direction::kBackward : Direction::kForward;
    const Bands bands(call.layer, direction);
    const int64_t phases = bands.down.phases * bands.across.phases;
    if (std::ssize(phases_) < phases) phases_.resize(phases);
    for (int64_t i = 0; i < phases; ++i) phases_[i].lay_out(call.layer, direction, bands, i);
    if (call.pass == Pass::kBackwardWeight) return correlate(bands, call.layer.weight);
    apply(bands, std::span(phases_).first(phases), call.layer.weight, direction);
  }

  bool applies_norms(const ConvCall&) const override { return true; }

 private:
  // As [panels of the target's channels, terms of all the phases, kPanel].
  const float* packed_weights(const Bands& bands, std::span<const Phase> phases,
                              const Images& weight, Direction direction) {
    const int64_t channels = bands.target.channels;
    const int64_t panel_floats = elements_in(weight) / channels * kPanel;
    const int64_t step = direction == Direction::kForward ? elements_in(weight) / channels : 1;
    auto* packed = context_.operand_scratch.get<float>(divide_up(channels, kPanel) * panel_floats);
    const int64_t per_tile = divide_up(kTileElements, panel_floats) * kPanel;
    context_.for_each_range(channels, per_tile, [&](int64_t begin, int64_t end) {
      float* to = packed + begin / kPanel * panel_floats;
      for (int64_t first = begin; first < end; first += kPanel) {
        for (const Phase& phase : phases) {
          for (const int64_t place : phase.weights) {
            for (int64_t channel = first; channel < first + kPanel; ++channel)
              *to++ = channel < end ? element_of(weight, place + channel * step) : 0;
          }
        }
      }
    });
    return packed;
  }

  // [pixels, terms] x [terms, channels]
  void apply(const Bands& bands, std::span<const Phase> phases, const Images& weight,
             Direction direction) {
    const float* const packed = packed_weights(bands, phases, weight, direction);
    const Images& target = bands.target;
    const int64_t panels = divide_up(target.channels, kPanel);
    context_.for_each_with_scratch(
        bands.count(), bands.staged_floats(), [&](int64_t band, float* staged) {
          bands.stage(context_.loops, band, staged);
          const Range rows = bands.target_rows(band);
          Lookahead ahead;
          look_at_rows(ahead, bands.source, bands.source_rows(band + 1));
          ahead.spread_over(panels * rows.size() * target.width);
          const float* panel = packed;
          for (int64_t i = 0; i < panels * std::ssize(phases); ++i) {
            const Phase& phase = phases[i % phases.size()];
            const int64_t channel = i / std::ssize(phases) * kPanel;
            context_.loops.direct->multiply(
                {.a = staged,
                 .row_offsets = phase.pixels.data(),
                 .rows = phase.pixels_in(bands, rows),
                 .depth_offsets = phase.terms.data(),
                 .depth = std::ssize(phase.terms),
                 .b = panel,
                 .c = {row_of(target, rows.begin, channel), target.is_bf16, phase.targets.data(),
                       std::min(kPanel, target.channels - channel)}},
                ahead);
            panel += phase.terms.size() * kPanel;
          }
        });
  }

  // [terms, pixels] x [pixels, channels], into sums that are laid out like packed weights.
  void correlate(const Bands& bands, const Images& weight) {
    Phase& phase = phases_[0];
    const Images& grad = bands.target;
    const int64_t terms = std::ssize(phase.terms);
    const int64_t panels = divide_up(grad.channels, kPanel);
    const int64_t panel_stride = (std::ssize(phase.pixels) | 1) * kPanel;
    for (int64_t& place : phase.weights) place *= kPanel;
    const PartialSums partials(
        context_, std::min(bands.count(), elements_in(grad) / grad.channels / kBandPixels * 2),
        panels * terms * kPanel);
    const int64_t floats = bands.staged_floats() + panels * panel_stride;
    context_.for_each_with_scratch(partials.count(), floats, [&](int64_t part, float* staged) {
      float* const packed = staged + bands.staged_floats();
      std::fill_n(partials[part], panels * terms * kPanel, 0.0F);
      const Range own = Range{0, bands.count()}.part(part, partials.count());
      for (int64_t band = own.begin; band < own.end; ++band) {
        bands.stage(context_.loops, band, staged);
        const Range rows = bands.target_rows(band);
        const int64_t pixels = rows.size() * grad.width;
        context_.loops.gemm->pack({row_of(grad, rows.begin), grad.is_bf16, pixels, grad.channels,
                                   grad.channels, grad.norm},
                                  packed, panel_stride);
        Lookahead ahead;
        look_at_rows(ahead, bands.source, bands.source_rows(band + 1));
        look_at_rows(ahead, grad, bands.target_rows(band + 1));
        ahead.spread_over(panels * terms);
        for (int64_t i = 0; i < panels; ++i) {
          context_.loops.direct->multiply(
              {.a = staged,
               .row_offsets = phase.terms.data(),
               .rows = terms,
               .depth_offsets = phase.pixels.data(),
               .depth = pixels,
               .b = packed + i * panel_stride,
               .c = {partials[part] + i * terms * kPanel, false, phase.weights.data(),
                     grad.channels - i * kPanel <= kHalfPanel ? kHalfPanel : kPanel, true}},
              ahead);
        }
      }
    });
    partials.add_into(partials[0]);
    auto* plain = static_cast<float*>(weight.data);
    for (int64_t channel = 0; channel < grad.channels; ++channel) {
      const float* sums = partials[0] + channel / kPanel * terms * kPanel + channel % kPanel;
      for (int64_t term = 0; term < terms; ++term) *plain++ = sums[term * kPanel];
    }
  }

  std::vector<Phase> phases_;  // Kept only for their memory.
};

}  // namespace

std::unique_ptr<ConvAlgorithm> make_direct_convolution(Context& context) {
  return std::make_unique<DirectConvolution>(context);
}

}  // namespace coppice::cpu
