#include "tensor/cpu/winograd.h"

#include "tensor/cpu/partial_sums.h"
#include "tensor/cpu/tune.h"

namespace coppice::cpu::winograd {
namespace {

// With fewer, transforming the filters costs more than the products save.
constexpr int64_t kLeastSquares = 8;

// The shape of some Spectra.
struct Extent {
  // One more line for each point, or all 36 would compete for one set of the cache.
  int64_t point_stride() const { return (panels * rows | 1) * kPanel; }
  int64_t floats() const { return kPoints * point_stride(); }
  Spectra at(float* data) const { return {data, point_stride(), rows * kPanel}; }

  int64_t panels;
  int64_t rows;
};

float* place(const Spectra& spectra, int64_t point, int64_t panel, int64_t row = 0) {
  return spectra.data + point * spectra.point_stride + panel * spectra.panel_stride + row * kPanel;
}

Spectra from(const Spectra& spectra, int64_t panel, int64_t row) {
  return {place(spectra, 0, panel, row), spectra.point_stride, spectra.panel_stride};
}

Range only(int64_t panel) { return {panel, panel + 1}; }
int64_t panels_of(const Images& images) { return images.channels / kPanel; }

Squares squares_of(const Images& outputs, Range numbers, Range panels) {
  return {divide_up(outputs.height, kSquareSide), divide_up(outputs.width, kSquareSide), numbers, panels};
}

// The rows that a run of squares covers, and the one below them.
Lookahead ahead_of(const Images& images, Range squares) {
  if (!TUNE(PF, 1)) return {};
  const int64_t down = divide_up(images.height, kSquareSide);
  const int64_t across = divide_up(images.width, kSquareSide);
  const auto row_of = [&](int64_t band) { return band / down * images.height + band % down * kSquareSide; };
  return rows_ahead(images, row_of(squares.begin / across), row_of(divide_up(squares.end, across)) + 1);
}

// The forward pass, or the input's gradient, which is the same with turned filters.
class Filtering {
 public:
  using FromFilters = decltype(WinogradLoops::from_filters);

  Filtering(Context& context, const Images& source, int64_t padding, const Images& weight,
            FromFilters from_filters, const Images& target)
      : context_(context), source_(source), padding_(padding), weight_(weight),
        from_filters_(from_filters), target_(target) {}

  // Whichever of the two has the smaller spectra is transformed whole, and the other in pieces
  // that stay in a core's cache.
  void run() { squares_ * TUNE(FR, 2) < target_.channels * TUNE(FD, 1) ? by_channels() : by_squares(); }

 private:
  void by_squares() {
    const Extent filters{out_panels_, source_.channels};
    const Spectra u = filters.at(context_.operand_scratch.get<float>(filters.floats()));
    context_.pool.for_each(out_panels_, [&](int64_t panel, int) {
      from_filters_(weight_, {{0, source_.channels}, only(panel)}, from(u, panel, 0));
    });
    const int64_t most = TUNE(FT, 24);
    const Extent inputs{in_panels_, most};
    const Extent outputs{out_panels_, most};
    const int64_t blocks = divide_up(squares_, most);
    const int64_t parts = tiles_up_to(std::min<int64_t>(blocks, 32));
    context_.for_each_with_scratch(parts, inputs.floats() + outputs.floats(), [&](int64_t part, float* scratch) {
      const Range own = Range{0, blocks}.part(part, parts);
      for (int64_t block = own.begin; block < own.end; ++block) {
      const Range numbers{block * most, std::min(squares_, (block + 1) * most)};
      const Spectra v = inputs.at(scratch);
      const Spectra m = outputs.at(scratch + inputs.floats());
      transform_inputs(numbers, v);
      multiply(v, u, {out_panels_, numbers.size()}, source_.channels, m, false, {ahead_of(target_, numbers), ahead_of(source_, {numbers.end, numbers.end + most})});
      loops_.to_outputs(m, squares_of(target_, numbers, {0, out_panels_}), target_);
}
    });
  }

  void by_channels() {
    const Extent inputs{in_panels_, squares_};
    const Spectra v = inputs.at(context_.operand_scratch.get<float>(inputs.floats()));
    context_.for_each_range(squares_, kLeastSquares, [&](int64_t begin, int64_t end) {
      transform_inputs({begin, end}, from(v, 0, begin));
    });
    const int64_t width = TUNE(FP, 2);
    const Extent filters{width, TUNE(FK, 64)};
    const Extent outputs{width, squares_};
    context_.for_each_with_scratch(divide_up(out_panels_, width), filters.floats() + outputs.floats(), [&](int64_t tile, float* scratch) {
      const Range panels{tile * width, std::min(out_panels_, (tile + 1) * width)};
      const Spectra u = filters.at(scratch);
      const Spectra m = outputs.at(scratch + filters.floats());
      for (int64_t first = 0; first < source_.channels; first += filters.rows) {
        const Range rows{first, std::min(source_.channels, first + filters.rows)};
        from_filters_(weight_, {rows, panels}, u);
        multiply(from(v, first / kPanel, 0), u, {panels.size(), squares_}, rows.size(), m, first > 0);
      }
      loops_.to_outputs(m, squares_of(target_, {0, squares_}, panels), target_);
    });
  }

  void transform_inputs(Range numbers, const Spectra& v) const {
    loops_.from_inputs(source_, padding_, squares_of(target_, numbers, {0, in_panels_}), zeros_, v);
  }

  void multiply(const Spectra& v, const Spectra& u, Extent result, int64_t depth, const Spectra& m,
                bool accumulates, std::array<Lookahead, 2> aheads = {}) const {
    for (Lookahead& ahead : aheads) ahead.spread_over(kPoints * result.panels);
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t panel = 0; panel < result.panels; ++panel) {
        for (Lookahead& ahead : aheads) ahead.step();
        context_.loops.panels->multiply({place(v, point, 0), kPanel, v.panel_stride}, place(u, point, panel), result.rows, depth,
            {place(m, point, panel), kPanel, accumulates});
      }
    }
  }

  Context& context_;
  const WinogradLoops& loops_ = *context_.loops.winograd;
  const Images& source_;
  int64_t padding_;
  const Images& weight_;
  FromFilters from_filters_;
  const Images& target_;
  int64_t squares_ = squares_in(target_);
  int64_t in_panels_ = panels_of(source_);
  int64_t out_panels_ = panels_of(target_);
  const float* zeros_ = context_.zeros(source_.channels);
};

// At each point, the gradient of the filters' spectra is a product that sums over the squares.
class WeightGradient {
 public:
  WeightGradient(Context& context, const ConvLayer& layer) : context_(context), layer_(layer) {}

  void run() { squares_ < TUNE(WD, 2) * layer_.input.channels ? by_channels() : by_squares(); }

 private:
  void by_squares() {
    const int64_t most = TUNE(WT, 32);
    const Extent inputs{in_panels_, most};
    const Extent grads{out_panels_, most};
    const Extent filters{in_panels_, layer_.output.channels};
    const int64_t blocks = divide_up(squares_, most);
    const PartialSums partials(context_, blocks / 2, layer_.weights());
    context_.for_each_with_scratch(partials.count(), inputs.floats() + grads.floats() + filters.floats(), [&](int64_t part, float* scratch) {
      const Spectra v = inputs.at(scratch);
      const Spectra z = grads.at(scratch + inputs.floats());
      const Spectra du = filters.at(z.data + grads.floats());
      const Range own = Range{0, squares_}.part(part, partials.count());
      for (int64_t first = own.begin; first < own.end; first += most) {
        const Range numbers{first, std::min(own.end, first + most)};
        transform_inputs(numbers, {0, in_panels_}, v);
        transform_grads(numbers, z);
        multiply(z, v, in_panels_, numbers.size(), du, first > own.begin, out_panels_, {ahead_of(layer_.input, {numbers.end, numbers.end + most}), ahead_of(layer_.output, {numbers.end, numbers.end + most})});
      }
      Images partial = layer_.weight;
      partial.data = partials[part];
      loops_.to_filter_grads(du, {{0, layer_.output.channels}, {0, in_panels_}}, partial);
    });
    partials.add_into(static_cast<float*>(layer_.weight.data));
  }

  void by_channels() {
    const Extent grads{out_panels_, squares_};
    const Spectra z = grads.at(context_.operand_scratch.get<float>(grads.floats()));
    context_.for_each_range(squares_, kLeastSquares, [&](int64_t begin, int64_t end) {
      transform_grads({begin, end}, from(z, 0, begin));
    });
    const int64_t width = TUNE(WP, 2);
    const Extent inputs{width, squares_};
    const Extent filters{width, TUNE(WK, 32)};
    context_.for_each_with_scratch(divide_up(in_panels_, width), inputs.floats() + filters.floats(), [&](int64_t tile, float* scratch) {
      const Range panels{tile * width, std::min(in_panels_, (tile + 1) * width)};
      const Spectra v = inputs.at(scratch);
      const Spectra du = filters.at(scratch + inputs.floats());
      transform_inputs({0, squares_}, panels, v);
      for (int64_t first = 0; first < layer_.output.channels; first += filters.rows) {
        const Range rows{first, std::min(layer_.output.channels, first + filters.rows)};
        multiply(from(z, first / kPanel, 0), v, panels.size(), squares_, du, false, rows.size() / kPanel);
        loops_.to_filter_grads(du, {rows, panels}, layer_.weight);
      }
    });
  }

  void transform_inputs(Range numbers, Range panels, const Spectra& v) const {
    loops_.from_inputs(layer_.input, layer_.geometry.padding[0], squares_of(layer_.output, numbers, panels), zeros_, v);
  }

  void transform_grads(Range numbers, const Spectra& z) const {
    loops_.from_output_grads(layer_.output, squares_of(layer_.output, numbers, {0, out_panels_}), zeros_, z);
  }

  void multiply(const Spectra& z, const Spectra& v, int64_t in_panels, int64_t depth, const Spectra& du, bool accumulates, int64_t out_panels, std::array<Lookahead, 2> aheads = {}) const {
    for (Lookahead& ahead : aheads) ahead.spread_over(kPoints * in_panels * out_panels);
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t in = 0; in < in_panels; ++in) {
        for (int64_t out = 0; out < out_panels; ++out) {
          for (Lookahead& ahead : aheads) ahead.step();
          context_.loops.panels->multiply_transposed(place(z, point, out), place(v, point, in), depth,
              {place(du, point, in, out * kPanel), kPanel, accumulates});
        }
      }
    }
  }

  Context& context_;
  const WinogradLoops& loops_ = *context_.loops.winograd;
  const ConvLayer& layer_;
  int64_t squares_ = squares_in(layer_.output);
  int64_t in_panels_ = panels_of(layer_.input);
  int64_t out_panels_ = panels_of(layer_.output);
  const float* zeros_ = context_.zeros(std::max(layer_.input.channels, layer_.output.channels));
};

}  // namespace

int64_t squares_in(const Images& images) {
  return images.count * divide_up(images.height, kSquareSide) * divide_up(images.width, kSquareSide);
}

bool suits(const ConvLayer& layer) {
  const auto& [stride, padding, dilation, groups] = layer.geometry;
  constexpr std::array<int64_t, 2> kOnes = {1, 1};
  return TUNE(WINO, 1) && layer.weight.height == 3 && layer.weight.width == 3 && groups == 1 && stride == kOnes &&
         dilation == kOnes && padding == kOnes && layer.input.channels % kPanel == 0 &&
         layer.output.channels % kPanel == 0 && layer.output.height >= kSquareSide &&
         layer.output.width >= kSquareSide && squares_in(layer.output) >= kLeastSquares;
}

void forward(Context& context, const ConvLayer& layer) {
  Filtering(context, layer.input, 1, layer.weight, context.loops.winograd->from_filters, layer.output).run();
}

void backward_input(Context& context, const ConvLayer& layer) {
  Filtering(context, layer.output, 1, layer.weight, context.loops.winograd->from_filters_for_backward, layer.input).run();
}

void backward_weight(Context& context, const ConvLayer& layer) { WeightGradient(context, layer).run(); }

}  // namespace coppice::cpu::winograd
