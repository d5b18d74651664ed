#include "tensor/cpu/depthwise/convolution.h"

#include "tensor/cpu/depthwise/loops.h"

namespace coppice::cpu {
namespace {

int64_t packed_floats(const Images& weight, int64_t lanes) {
  return divide_up(weight.count, lanes) * lanes * weight.height * weight.width;
}

// Calls body(place among the plain weights, place among the packed ones).
template <class Body>
void for_each_weight(const Images& weight, int64_t lanes, const Body& body) {
  const int64_t taps = weight.height * weight.width;
  int64_t packed = 0;
  for (int64_t block = 0; block < weight.count; block += lanes) {
    const int64_t first = std::min(block, weight.count - lanes);
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t lane = 0; lane < lanes; ++lane) body((first + lane) * taps + tap, packed++);
    }
  }
}

const float* packed_filters(Context& context, const Images& weight) {
  const int64_t lanes = context.loops.lanes;
  auto* filters = context.operand_scratch.get<float>(packed_floats(weight, lanes));
  for_each_weight(weight, lanes, [&](int64_t plain, int64_t packed) {
    filters[packed] = element_of(weight, plain);
  });
  return filters;
}

// Each value of the source meets several taps, so its norm is applied just once, on its way into a
// ring of the last few rows.
class RowRing {
 public:
  static int64_t floats(const DepthwiseRow& job) {
    return job.source.norm != nullptr ? job.window * job.source.width * job.source.channels : 0;
  }

  // Makes `job` read from `room`.
  RowRing(DepthwiseRow& job, float* room) : source_(job.source), room_(room) {
    if (source_.norm == nullptr) return;
    job.source.data = room;
    job.source_rows = job.window;
  }

  // Brings in what the job's row needs. Rows must come in order.
  void advance(const Loops& loops, const DepthwiseRow& job, Direction direction) {
    if (source_.norm == nullptr) return;
    const int64_t row = job.row % job.target.height;
    const int64_t image = job.row / job.target.height * source_.height;
    const auto source_of = [&](int64_t shift) {
      const int64_t at =
          direction == Direction::kForward ? row * job.stride + shift : (row + shift) / job.stride;
      return image + std::clamp<int64_t>(at, 0, source_.height - 1);
    };
    const int64_t length = source_.width * source_.channels;
    for (next_ = std::max(next_, source_of(-job.window / 2)); next_ <= source_of(job.window / 2);
         ++next_) {
      loops.read_pixels(source_, next_ * length, room_ + next_ % job.window * length, length);
    }
  }

 private:
  Images source_;
  float* room_;
  int64_t next_ = 0;
};

// Computes the target of `applied` from its source and weight, and the weight of `correlated` from
// its two sides. Either may be null. If both are given, they have the same source.
void run_pass(Context& context, Direction direction, const ConvLayer* applied,
              const ConvLayer* correlated) {
  const DepthwiseLoops& loops = *context.loops.depthwise;
  const ConvLayer& layer = applied ? *applied : *correlated;
  const DepthwiseRow first{.window = layer.weight.width,
                           .stride = layer.geometry.stride[0],
                           .source = layer.source(direction),
                           .source_rows = layer.input.count * layer.source(direction).height,
                           .target = layer.target(direction),
                           .filters = applied ? packed_filters(context, applied->weight) : nullptr,
                           .input = correlated ? correlated->input : Images{}};
  const Range rows{0, first.target.count * first.target.height};
  const int64_t most_parts = std::min(rows.size(), elements_in(layer.input) / kTileElements);
  const int64_t grads = correlated ? packed_floats(layer.weight, context.loops.lanes) : 0;
  const PartialSums partials(context, most_parts, grads);
  const int64_t parts =
      correlated ? partials.count() : tiles_up_to(std::min(most_parts, kMostRunsOfTiles));

  const auto do_row = direction == Direction::kForward ? loops.forward : loops.backward;
  context.for_each_with_scratch(parts, RowRing::floats(first), [&](int64_t part, float* scratch) {
    DepthwiseRow job = first;
    RowRing ring(job, scratch);
    if (correlated) job.filter_grads = partials[part];
    std::fill_n(job.filter_grads, grads, 0.0F);
    const Range own = rows.part(part, parts);
    for (job.row = own.begin; job.row < own.end; ++job.row) {
      ring.advance(context.loops, job, direction);
      do_row(job);
    }
  });
  if (!correlated) return;
  partials.add_into(partials[0]);
  for_each_weight(layer.weight, context.loops.lanes, [&](int64_t plain, int64_t packed) {
    static_cast<float*>(correlated->weight.data)[plain] = partials[0][packed];
  });
}

class DepthwiseConvolution final : public ConvAlgorithm {
 public:
  using ConvAlgorithm::ConvAlgorithm;

  bool suits(const ConvCall& call) override {
    const auto& [geometry, input, weight, output] = call.layer;
    const int64_t window = weight.width;
    return geometry.groups == input.channels && geometry.groups == output.channels &&
           input.channels >= context_.loops.lanes && weight.height == window &&
           (window == 3 || window == 5) && geometry.padding == std::array{window / 2, window / 2} &&
           geometry.stride[0] == geometry.stride[1] && geometry.stride[0] <= 2 &&
           geometry.dilation == kOnes;
  }

  void run(const ConvCall& call) override {
    const bool is_weight_gradient = call.pass == Pass::kBackwardWeight;
    run_pass(context_, call.direction(), is_weight_gradient ? nullptr : &call.layer,
             is_weight_gradient ? &call.layer : nullptr);
  }

  bool applies_norms(const ConvCall&) const override { return true; }
  bool joins_gradients(const ConvCall&) const override { return true; }

  void run_backward(const ConvLayer& for_input, const ConvLayer& for_weight) override {
    run_pass(context_, Direction::kBackward, &for_input, &for_weight);
  }
};

}  // namespace

std::unique_ptr<ConvAlgorithm> make_depthwise_convolution(Context& context) {
  return std::make_unique<DepthwiseConvolution>(context);
}

}  // namespace coppice::cpu
