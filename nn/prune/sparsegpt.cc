#include "nn/prune/sparsegpt.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "autograd/ops/ops.h"
#include "base/error.h"
#include "nn/prune/allocation.h"

namespace coppice::nn {
namespace {

constexpr int64_t kBlockInputs = 128;
constexpr double kDamping = 0.01;  // Of the mean of H's diagonal.
constexpr int64_t kPatchElements = 4 << 20;

using Matrix = Eigen::Map<Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

// Inputs come in PyTorch's order, unless a pattern needs neighbouring channels side by side.
Layout order_for(const std::optional<Pattern>& pattern) {
  return pattern ? Layout::kChannelsLast : Layout::kRowMajor;
}

Shape pair_of(const Graph::Op& op, const char* attribute, int64_t for_linear) {
  return op.kind == OpKind::kLinear ? Shape{for_linear, for_linear}
                                    : op.attribute<Shape>(attribute);
}

// X, as [groups, inputs, patches]. The images are innermost, so that copies move long runs.
Tensor patches_of(const Tensor& images, const Graph::Op& op, const Shape& filter, Layout order) {
  const Shape stride = pair_of(op, "stride", 1);
  const Shape padding = pair_of(op, "padding", 0);
  const Shape dilation = pair_of(op, "dilation", 1);
  const int64_t count = images.size(0);
  const int64_t groups = images.size(1) / filter[0];
  const Tensor padded =
      pad(images, {padding[1], padding[1], padding[0], padding[0]}).value().permute({1, 2, 3, 0});
  const Tensor pixels =
      padded.contiguous().reshape({groups, filter[0], padded.size(1), padded.size(2), count});
  const auto under_tap = [&](const Tensor& all, int side, int64_t tap) {
    const int64_t end = all.size(2 + side) - (filter[1 + side] - 1 - tap) * dilation[side];
    return all.slice(2 + side, tap * dilation[side], end, stride[side]);
  };

  const int tap_axis = order == Layout::kChannelsLast ? 1 : 2;
  Shape shape = under_tap(under_tap(pixels, 0, 0), 1, 0).shape();
  shape.insert(tap_axis, filter[1] * filter[2]);
  const Tensor patches = Tensor::empty(images.runtime(), shape);
  for (int64_t tap = 0; tap < shape[tap_axis]; ++tap) {
    patches.select(tap_axis, tap)
        .copy_from(under_tap(under_tap(pixels, 0, tap / filter[2]), 1, tap % filter[2]));
  }
  return patches.reshape({groups, filter.count(), -1});
}

Tensor product(const Tensor& a, const Tensor& b) { return matmul(a, b).value(); }

// [groups, rows, rows]
Tensor diagonal_block(const Tensor& strip) {
  return strip.slice(2, strip.size(2) - strip.size(1), strip.size(2));
}

double damping_for(const std::vector<Tensor>& strips) {
  double trace = 0;
  for (const Tensor& strip : strips) {
    const std::vector<float> block = diagonal_block(strip).to_vector<float>();
    const int64_t side = strip.size(1);
    for (int64_t row = 0; row < strip.size(0) * side; ++row)
      trace += block[row * side + row % side];
  }
  if (!std::isfinite(trace)) fail("its inputs are not finite");
  const auto inputs = static_cast<double>(strips.back().size(0) * strips.back().size(2));
  return trace > 0 ? kDamping * trace / inputs : 1;
}

// Replaces H by the upper triangle U for which (H + damping)^-1 = U^T U. That is the inverse of the
// Cholesky factor of H in reverse order.
void factor_inverse(Matrix block, double damping) {
  Eigen::MatrixXd reversed = block.cast<double>().reverse();
  reversed.diagonal().array() += damping;
  const Eigen::LLT<Eigen::MatrixXd> cholesky(reversed);
  if (cholesky.info() != Eigen::Success) fail("the Hessian of its inputs has no factors");
  // By columns: Eigen would cut a whole matrix to fit this CPU's cache, and so round differently.
  for (int64_t i = 0; i < block.cols(); ++i) {
    const Eigen::VectorXd column = cholesky.matrixL().solve(Eigen::VectorXd::Unit(block.cols(), i));
    block.col(block.cols() - 1 - i) = column.reverse().cast<float>();
  }
}

// One block of inputs while it is pruned. Its places count through [groups, inputs, outputs].
struct Sweep {
  // Of these places, keeps those whose loss would cost most. Of equals, the later stay.
  void keep_best(std::span<int64_t> places, int64_t kept) {
    for (const int64_t place : places) {
      const int64_t row = place / outputs;
      const float error = weights[place] / factor[row * inputs + row % inputs];
      costs[place] = keeps[place] != 0 ? std::abs(error) : -1;
    }
    std::ranges::nth_element(places, places.begin() + kept, std::greater(),
                             [&](int64_t place) { return std::pair(costs[place], place); });
    for (const int64_t place : places.subspan(kept)) keeps[place] = 0;
  }

  // For the pattern's groups that begin in this row.
  void keep_best_in_groups(int64_t row, int64_t group, const std::vector<uint8_t>& wanted) {
    std::vector<int64_t> places(group);
    for (int64_t output = 0; output < outputs; ++output) {
      int64_t kept = 0;
      for (int64_t i = 0; i < group; ++i) {
        places[i] = (row + i) * outputs + output;
        kept += wanted[places[i]];
      }
      keep_best(places, kept);
    }
  }

  // Zeroes one input's pruned weights, and corrects those of the block's later inputs.
  void eliminate(int64_t row) {
    const int64_t own = row % inputs;
    Matrix rest(&weights[row * outputs], inputs - own, outputs);
    Eigen::RowVectorXf errors = Eigen::RowVectorXf::Zero(outputs);
    for (int64_t output = 0; output < outputs; ++output) {
      if (keeps[row * outputs + output] != 0) continue;
      errors[output] = std::exchange(rest(0, output), 0.0F) / factor[row * inputs + own];
    }
    for (int64_t i = 1; i < rest.rows(); ++i)
      rest.row(i) -= factor[row * inputs + own + i] * errors;
  }

  int64_t inputs;
  int64_t outputs;
  const std::vector<float>& factor;
  std::vector<float> weights;
  std::vector<uint8_t> keeps;
  std::vector<float> costs = std::vector<float>(weights.size());
};

int64_t count_of(const Tensor& mask) { return std::ranges::count(mask.to_vector<uint8_t>(), 1); }

}  // namespace

InputHessian::InputHessian(Runtime& runtime, const Graph::Op& op, const Shape& weight,
                           const std::optional<Pattern>& pattern)
    : filter_{weight[1], 1, 1}, pattern_(pattern) {
  int64_t groups = 1;
  if (op.kind == OpKind::kConv2d) {
    filter_ = {weight[1], weight[2], weight[3]};
    groups = op.attribute<int64_t>("groups");
  }
  const int64_t width = kBlockInputs - (pattern ? kBlockInputs % pattern->group : 0);
  for (int64_t begin = 0; begin < filter_.count(); begin += width) {
    const int64_t end = std::min(begin + width, filter_.count());
    strips_.push_back(Tensor::zeros(runtime, {groups, end - begin, end}));
  }
}

void InputHessian::add(const Graph::Op& op, const Tensor& input) {
  if (input.count() == 0) return;
  const Tensor images = op.kind == OpKind::kLinear ? input.reshape({-1, filter_[0], 1, 1}) : input;
  const int64_t each = images.count() / images.size(0) * filter_[1] * filter_[2];
  const Range all{0, images.size(0)};
  const int64_t parts = std::min(all.end, all.end * each / kPatchElements + 1);
  for (int64_t part = 0; part < parts; ++part) {
    const auto [begin, end] = all.part(part, parts);
    const Tensor patches =
        patches_of(images.slice(0, begin, end), op, filter_, order_for(pattern_));
    for (const Tensor& strip : strips_) {
      const Tensor so_far = patches.slice(1, 0, strip.size(2));
      strip.add_in_place(product(so_far.slice(1, strip.size(2) - strip.size(1), strip.size(2)),
                                 so_far.transpose(1, 2)));
    }
  }
}

// Block elimination from the last inputs to the first. It gives what the paper takes from the whole
// of H^-1, for a quarter of the work, and nearly all of that in the device's matrix products.
Reconstruction::Reconstruction(InputHessian hessian)
    : groups_(hessian.strips_[0].size(0)), pattern_(hessian.pattern_) {
  std::vector<Tensor>& strips = hessian.strips_;
  const double damping = damping_for(strips);
  blocks_.resize(strips.size());
  for (; !strips.empty(); strips.pop_back()) {
    const Tensor& strip = strips.back();
    const int64_t side = strip.size(1);
    Block& block = blocks_[strips.size() - 1];
    block.inputs = {strip.size(2) - side, strip.size(2)};
    block.factor = diagonal_block(strip).to_vector<float>();
    for (int64_t group = 0; group < groups_; ++group) {
      factor_inverse({&block.factor[group * side * side], side, side}, damping);
    }
    if (block.inputs.begin == 0) continue;

    const Tensor factor = Tensor::from(strip.runtime(), {groups_, side, side}, block.factor);
    const Tensor scaled =  // [groups, earlier inputs, inputs]
        product(strip.slice(2, 0, block.inputs.begin).transpose(1, 2), factor.transpose(1, 2));
    block.compensation = product(factor.transpose(1, 2), scaled.transpose(1, 2)).to_vector<float>();
    for (const Tensor& earlier : std::span(strips).first(strips.size() - 1)) {
      const int64_t end = earlier.size(2);
      earlier.add_in_place(product((-Variable(scaled.slice(1, end - earlier.size(1), end))).value(),
                                   scaled.slice(1, 0, end).transpose(1, 2)));
    }
  }
}

void Reconstruction::prune(const Tensor& weight, const Tensor& live, const Tensor& mask) const {
  Runtime& runtime = weight.runtime();
  const Layout order = order_for(pattern_);
  const int64_t outputs = weight.size(0) / groups_;
  const auto by_input = [&](const Tensor& tensor) {
    return tensor.contiguous(order).flat().reshape({groups_, outputs, -1}).transpose(1, 2);
  };
  const Tensor given = by_input(weight).contiguous();
  const Tensor wanted = by_input(mask);
  const Tensor keeps = by_input(live.clone());
  const Tensor pruned = Tensor::empty(runtime, given.shape());
  const Tensor lost = Tensor::empty(runtime, given.shape());

  // Every block keeps the same share of its live weights.
  const double share = static_cast<double>(count_of(mask)) /
                       static_cast<double>(std::max<int64_t>(count_of(live), 1));
  int64_t live_so_far = 0;
  for (const Block& block : blocks_) {
    const auto [begin, end] = block.inputs;
    const auto part_of = [&](const Tensor& all) {
      return all.slice(1, block.inputs.begin, block.inputs.end);
    };
    Variable start = part_of(given);
    if (begin > 0) {
      start =
          start + matmul(Tensor::from(runtime, {groups_, end - begin, begin}, block.compensation),
                         lost.slice(1, 0, begin));
    }
    Sweep sweep{end - begin, outputs, block.factor, start.value().to_vector<float>(),
                part_of(keeps).to_vector<uint8_t>()};
    const std::vector<uint8_t> wanted_here = part_of(wanted).to_vector<uint8_t>();
    if (!pattern_) {
      std::vector<int64_t> places(sweep.keeps.size());
      std::iota(places.begin(), places.end(), 0);
      const int64_t kept_before = share_of(live_so_far, share);
      live_so_far += std::ranges::count(sweep.keeps, 1);
      sweep.keep_best(places, share_of(live_so_far, share) - kept_before);
    }
    for (int64_t row = 0; row < groups_ * sweep.inputs; ++row) {
      if (pattern_ && row % pattern_->group == 0) {
        sweep.keep_best_in_groups(row, pattern_->group, wanted_here);
      }
      sweep.eliminate(row);
    }
    part_of(pruned).copy_from(Tensor::from(runtime, start.shape(), sweep.weights));
    part_of(keeps).copy_from(Tensor::from(runtime, start.shape(), sweep.keeps));
    part_of(lost).copy_from((Variable(part_of(given)) - part_of(pruned)).value());
  }
  const auto by_output = [&](const Tensor& tensor) {
    return tensor.transpose(1, 2).contiguous().flat().unflatten(weight.shape(), order);
  };
  weight.copy_from(by_output(pruned));
  mask.copy_from(by_output(keeps));
}

}  // namespace coppice::nn
