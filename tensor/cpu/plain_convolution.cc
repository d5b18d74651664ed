// Any convolution of fp32 or bf16, by oneDNN, a tile at a time.

#include <map>

#include "tensor/cpu/conv_tiling.h"
#include "tensor/cpu/families.h"
#include "tensor/cpu/float_run.h"

namespace coppice::cpu {
namespace {

using onednn::ConvPlan;
using onednn::ConvProblem;
using onednn::Pass;

// Past this, the cache starts afresh. ResNet-152 needs under 200 for each batch size.
constexpr size_t kMostCachedShapes = 1024;

// To whole cache lines.
int64_t padded(int64_t floats) { return divide_up(floats, 16) * 16; }

ConvProblem problem_of(Pass pass, const kernel::ConvGeometry& geometry, const Shape& input,
                       const Shape& weight, const Shape& output) {
  return {.pass = pass,
          .images = input[0],
          .in_channels = input[1],
          .out_channels = output[1],
          .weight_pitch = weight[1],
          .groups = geometry.groups,
          .input = {input[2], input[3]},
          .output = {output[2], output[3]},
          .kernel = {weight[2], weight[3]},
          .stride = geometry.stride,
          .padding = geometry.padding,
          .dilation = geometry.dilation};
}

// The images and channels of a view that one tile works on. oneDNN gets them in place if they are
// floats with no gaps, and otherwise through a copy.
class ImagePart {
 public:
  ImagePart(const View& view, int64_t first_image, int64_t images, int64_t first_channel,
            int64_t channels)
      : view_(view), pitch_(view.shape[1]), width_(channels) {
    const int64_t pixels_per_image = view.shape[2] * view.shape[3];
    offset_ = first_image * pixels_per_image * pitch_ + first_channel;
    rows_ = images * pixels_per_image;
    if (width_ == pitch_) width_ *= std::exchange(rows_, 1);
  }

  int64_t floats_to_stage() const { return is_in_place() ? 0 : padded(rows_ * width_); }
  float* floats(float* stage) const { return is_in_place() ? view_.as<float>() + offset_ : stage; }

  void load(const Loops& loops, float* stage) const {
    for (int64_t row = 0; !is_in_place() && row < rows_; ++row) {
      load_floats(loops, view_, offset_ + row * pitch_, stage + row * width_, width_);
    }
  }
  void store(const Loops& loops, const float* stage) const {
    for (int64_t row = 0; !is_in_place() && row < rows_; ++row) {
      store_floats(loops, stage + row * width_, view_, offset_ + row * pitch_, width_);
    }
  }

 private:
  bool is_in_place() const { return view_.dtype == DType::kFloat32 && rows_ == 1; }

  const View& view_;
  int64_t pitch_;
  int64_t width_;
  int64_t offset_;
  int64_t rows_;
};

struct Prepared {
  Prepared(const Ledger& ledger, const ConvProblem& problem)
      : tiling(problem), usual(ledger, tiling.tile(0), nullptr) {
    const ConvProblem last_tile = tiling.tile(tiling.tiles() - 1);
    if (last_tile != tiling.tile(0)) {
      last = std::make_unique<ConvPlan>(ledger, last_tile, tiling.by_channels ? nullptr : &usual);
    }
  }
  const ConvPlan& plan(int64_t tile) const {
    return last && tile == tiling.tiles() - 1 ? *last : usual;
  }

  ConvTiling tiling;
  ConvPlan usual;
  std::unique_ptr<ConvPlan> last;
};

// One tile's operands, and where they lie in its worker's scratch.
struct Tile {
  Tile(const Prepared& prepared, int64_t index, const View& input_view, const View& output_view)
      : problem(prepared.tiling.tile(index)),
        plan(prepared.plan(index)),
        first_image(prepared.tiling.by_channels ? 0 : index * prepared.tiling.step),
        first_channel(prepared.tiling.by_channels ? index * prepared.tiling.step : 0),
        cuts_input(problem.pass == Pass::kBackwardInput),
        input(input_view, first_image, problem.images, cuts_input ? first_channel : 0,
              problem.in_channels),
        output(output_view, first_image, problem.images, cuts_input ? 0 : first_channel,
               problem.out_channels),
        input_at(padded(plan.workspace_floats())),
        output_at(input_at + input.floats_to_stage()),
        packed_at(output_at + output.floats_to_stage()),
        scratch_floats(packed_at + (prepared.tiling.by_channels ? plan.packed_floats() : 0)) {}

  // Of its first weight, among all the plain weights.
  int64_t weight_offset() const {
    const int64_t filter = problem.kernel[0] * problem.kernel[1] * problem.weight_pitch;
    return first_channel * (cuts_input ? 1 : filter);
  }

  void run(const Loops& loops, float* scratch, float* packed) const {
    if (problem.pass != Pass::kBackwardInput) input.load(loops, scratch + input_at);
    if (problem.pass != Pass::kForward) output.load(loops, scratch + output_at);
    plan.run(input.floats(scratch + input_at), packed, output.floats(scratch + output_at), scratch);
    if (problem.pass == Pass::kBackwardInput) input.store(loops, scratch + input_at);
    if (problem.pass == Pass::kForward) output.store(loops, scratch + output_at);
  }

  ConvProblem problem;
  const ConvPlan& plan;
  int64_t first_image;
  int64_t first_channel;
  bool cuts_input;
  ImagePart input;
  ImagePart output;
  int64_t input_at;
  int64_t output_at;
  int64_t packed_at;
  int64_t scratch_floats;
};

class PlainConvolution final : public Family<kernel::ConvolutionKernels> {
 public:
  using Family::Family;

  void run(const kernel::ConvForward& call) override {
    apply_weights(Pass::kForward, call.geometry, call.input, call.weight, call.output);
  }

  void run(const kernel::ConvBackwardInput& call) override {
    apply_weights(Pass::kBackwardInput, call.geometry, call.grad_input, call.weight,
                  call.grad_output);
  }

  void run(const kernel::ConvBackwardWeight& call) override {
    auto* plain = call.grad_weight.as<float>();
    if (call.input.count() == 0) {
      std::fill_n(plain, call.grad_weight.count(), 0.0F);
      return;
    }
    const Prepared& prepared =
        prepare(problem_of(Pass::kBackwardWeight, call.geometry, call.input.shape,
                           call.grad_weight.shape, call.grad_output.shape));
    if (prepared.tiling.by_channels) {
      for_each_tile(prepared, call.input, call.grad_output,
                    [&](int64_t, const Tile& tile, float* scratch) {
                      tile.run(loops_, scratch, scratch + tile.packed_at);
                      tile.plan.repack(scratch + tile.packed_at, plain + tile.weight_offset());
                    });
      return;
    }
    const int64_t tiles = prepared.tiling.tiles();
    const int64_t size = padded(prepared.usual.packed_floats());
    auto* partials = context_.partial_scratch.get<float>(tiles * size);
    for_each_tile(prepared, call.input, call.grad_output,
                  [&](int64_t index, const Tile& tile, float* scratch) {
                    tile.run(loops_, scratch, partials + index * size);
                  });
    context_.for_each_range(size, 4 * kRunLength, [&](int64_t begin, int64_t end) {
      for (int64_t index = 1; index < tiles; ++index) {
        loops_.accumulate(partials + index * size + begin, 1, partials + begin, end - begin);
      }
    });
    prepared.usual.repack(partials, plain);
  }

 private:
  // The two passes that read the weights.
  void apply_weights(Pass pass, const kernel::ConvGeometry& geometry, const View& input,
                     const View& weight, const View& output) {
    if (input.count() == 0) return;
    const Prepared& prepared =
        prepare(problem_of(pass, geometry, input.shape, weight.shape, output.shape));
    const bool shares_packing = !prepared.tiling.by_channels;
    const int64_t shared_floats = shares_packing ? padded(prepared.usual.packed_floats()) : 0;
    const int64_t widened_floats = weight.dtype == DType::kFloat32 ? 0 : weight.count();
    auto* shared = context_.operand_scratch.get<float>(shared_floats + widened_floats);
    float* plain = widened_floats > 0 ? shared + shared_floats : weight.as<float>();
    context_.for_each_range(widened_floats, kTileElements, [&](int64_t begin, int64_t end) {
      load_floats(loops_, weight, begin, plain + begin, end - begin);
    });
    if (shares_packing) prepared.usual.repack(plain, shared);
    for_each_tile(prepared, input, output, [&](int64_t, const Tile& tile, float* scratch) {
      float* packed = shares_packing ? shared : scratch + tile.packed_at;
      if (!shares_packing) tile.plan.repack(plain + tile.weight_offset(), packed);
      tile.run(loops_, scratch, packed);
    });
  }

  template <class Body>
  void for_each_tile(const Prepared& prepared, const View& input, const View& output,
                     const Body& body) {
    const int64_t tiles = prepared.tiling.tiles();
    for (const int64_t index : {int64_t{0}, tiles - 1}) {
      context_.reserve_for_workers(Tile(prepared, index, input, output).scratch_floats);
    }
    context_.pool.for_each(tiles, [&](int64_t index, int worker) {
      const Tile tile(prepared, index, input, output);
      body(index, tile, context_.worker_scratch[worker].get<float>(tile.scratch_floats));
    });
  }

  const Prepared& prepare(const ConvProblem& problem) {
    if (cache_.size() >= kMostCachedShapes) cache_.clear();
    return cache_.try_emplace(problem, context_.ledger, problem).first->second;
  }

  std::map<ConvProblem, Prepared> cache_;
};

}  // namespace

std::unique_ptr<kernel::ConvolutionKernels> make_plain_convolution(const SharedContext& context) {
  return std::make_unique<PlainConvolution>(context);
}

}  // namespace coppice::cpu
