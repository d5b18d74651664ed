#include <algorithm>

#include "autograd/generator.h"
#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {

Variable arange(Runtime& runtime, const Operand& end) { return arange(runtime, 0, end); }

// It is computed on the device, since a captured step cannot upload.
Variable arange(Runtime& runtime, const Operand& start, const Operand& end, const Operand& step) {
  const TracedOp traced(OpKind::kArange, runtime);
  if (!start.is_number || !end.is_number || !step.is_number) {
    fail("arange: the start, end and step must be plain numbers, not tensors");
  }
  const bool is_whole = !is_floating(std::max({start.dtype, end.dtype, step.dtype}));
  const auto exact = [](const Operand& x) { return static_cast<long double>(x.integer); };
  const long double steps = is_whole ? (exact(end) - exact(start)) / exact(step)
                                     : (end.number - start.number) / step.number;
  if (!(steps >= 0 && steps < 0x1p53)) {
    fail_fmt("arange: steps of {} do not lead from {} to {}", step.number, start.number,
             end.number);
  }
  const Tensor ones = Tensor::full(runtime, {static_cast<int64_t>(std::ceil(steps))}, 1,
                                   {is_whole ? DType::kInt64 : DType::kFloat64});
  const Variable values = (cumsum(ones, 0) - 1) * step + start;
  const auto attribute = [&](const Operand& x) {
    return is_whole ? Graph::Attribute(x.integer) : x.number;
  };
  return traced.result(
      is_whole ? values : cast(values, DType::kFloat32),
      {{"start", attribute(start)}, {"end", attribute(end)}, {"step", attribute(step)}});
}

Variable randn(Runtime& runtime, const Shape& shape, std::string_view layer) {
  const TracedOp traced(OpKind::kRandn, runtime);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail_fmt("randn: shape {} has a negative size", shape);
  }
  const Tensor values = Tensor::empty(runtime, shape);
  const Shape folded = shape.rank() == 0 ? Shape{1, 1, 1} : internal::fold_around(shape, 0);
  const Draw draw = next_draw(runtime, layer);
  runtime.launch(kernel::RandomNormal{.layer_key = draw.layer_key,
                                      .position = draw.position,
                                      .output = values.reshape({folded[1], folded[2]})});
  return traced.result(values, {{"shape", shape}});
}

}  // namespace coppice
