#include <algorithm>
#include <array>

#include "autograd/ops/internal.h"
#include "base/text.h"

namespace coppice {
namespace {

constexpr std::array kModeNames = {"constant", "reflect", "replicate", "circular"};

// What is added around one axis.
struct Border {
  // Calls visit(place, source) for each added place, with the one that it repeats. Both count
  // along the padded axis.
  template <class Visit>
  void for_each_place(PadMode mode, const Visit& visit) const {
    for (int64_t added = 0; added < before + after; ++added) {
      const int64_t i = added - before + (added < before ? 0 : size);
      int64_t source = std::clamp<int64_t>(i, 0, size - 1);
      if (mode == PadMode::kReflect) source = 2 * source - i;
      if (mode == PadMode::kCircular) source = (i + size) % size;
      visit(before + i, before + source);
    }
  }

  int axis;
  int64_t before;
  int64_t size;
  int64_t after;
};

Tensor interior(Tensor padded, const std::vector<Border>& borders) {
  for (const auto& [axis, before, size, after] : borders) {
    padded = padded.slice(axis, before, before + size);
  }
  return padded;
}

// The axes take turns, so the corners come from the borders that are already there.
Tensor with_borders(const Tensor& x, const std::vector<Border>& borders, PadMode mode,
                    double value) {
  Shape shape = x.shape();
  for (const Border& border : borders) shape[border.axis] += border.before + border.after;
  Tensor padded = Tensor::full(x.runtime(), shape, value, {x.dtype(), x.preferred_layout()});
  interior(padded, borders).copy_from(x);
  if (mode == PadMode::kConstant) return padded;
  for (const Border& border : borders) {
    border.for_each_place(mode, [&](int64_t place, int64_t source) {
      padded.select(border.axis, place).copy_from(padded.select(border.axis, source));
    });
  }
  return padded;
}

Tensor with_borders_backward(const Tensor& grad, const std::vector<Border>& borders, PadMode mode) {
  if (mode == PadMode::kConstant) return interior(grad, borders);
  const Tensor sums = grad.empty_like(accumulator_of(grad.dtype()));
  sums.copy_from(grad);
  for (const Border& border : borders) {
    border.for_each_place(mode, [&](int64_t place, int64_t source) {
      sums.select(border.axis, source).add_in_place(sums.select(border.axis, place));
    });
  }
  return interior(sums, borders);
}

void check_amounts(const Shape& shape, const Border& border, PadMode mode) {
  const auto& [axis, before, size, after] = border;
  const auto refuse = [&](const char* cause) {
    fail_fmt("pad: cannot add {} and {} around axis {} of shape {}: {}", border.before,
             border.after, border.axis, shape, cause);
  };
  const int64_t most = std::max(before, after);
  if (mode == PadMode::kConstant) {
    if (std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < -size) {
      refuse("that crops more than there is");
    }
  } else if (std::min(before, after) < 0) {
    refuse("only constant padding can crop");
  } else if (most > 0 && size == 0) {
    refuse("there is nothing to repeat");
  } else if (mode == PadMode::kReflect && most > 0 && most >= size) {
    refuse("a reflection must be shorter than the axis");
  } else if (mode == PadMode::kCircular && most > size) {
    refuse("it would wrap around more than once");
  }
}

}  // namespace

Variable pad(const Variable& x, const Shape& padding, PadMode mode, double value) {
  const TracedOp traced(OpKind::kPad, {x});
  if (padding.rank() % 2 != 0 || padding.rank() / 2 > x.rank()) {
    fail_fmt("pad: {} must be a pair of amounts for each of the last axes of {}", padding,
             x.shape());
  }
  if (mode != PadMode::kConstant && value != 0) fail("pad: only constant padding takes a value");
  Variable kept = x;
  std::vector<Border> borders;
  for (int i = 0; i < padding.rank(); i += 2) {
    const int axis = x.rank() - 1 - i / 2;
    check_amounts(x.shape(), {axis, padding[i], x.size(axis), padding[i + 1]}, mode);
    const int64_t before = std::max<int64_t>(padding[i], 0);
    const int64_t after = std::max<int64_t>(padding[i + 1], 0);
    const int64_t begin = before - padding[i];
    const int64_t end = x.size(axis) - (after - padding[i + 1]);
    if (end - begin < x.size(axis)) kept = slice(kept, axis, begin, end);
    borders.push_back({axis, before, end - begin, after});
  }
  auto backward = [borders, mode](Backward& pass) {
    pass.set(0, with_borders_backward(pass.grad(), borders, mode));
  };
  return traced.result(
      record_op("pad", with_borders(kept.value(), borders, mode, value), {kept}, {}, backward),
      {{"padding", padding}, {"mode", kModeNames.at(static_cast<size_t>(mode))}, {"value", value}});
}

}  // namespace coppice
