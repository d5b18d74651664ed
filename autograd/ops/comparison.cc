#include "autograd/ops/comparison.h"

#include "autograd/ops/internal.h"
#include "base/text.h"

namespace coppice {
namespace {

using kernel::CompareOp;

Variable compare(const char* op, CompareOp kind, const Operand& a, const Operand& b) {
  Runtime& runtime = internal::common_runtime(op, {&a.variable, &b.variable});
  const DType dtype = internal::at_least_int64(internal::promoted_dtype(a, b));
  const Tensor left = internal::tensor_of(a, runtime, dtype);
  const Tensor right = internal::tensor_of(b, runtime, dtype);
  const Shape shape = broadcast_shapes(op, left.shape(), right.shape());
  const Tensor result = internal::empty_result(shape, DType::kBool, {&left, &right});
  runtime.launch(kernel::Compare{
      .op = kind, .a = left.expand(shape), .b = right.expand(shape), .output = result});
  return result;
}

}  // namespace

Variable equal(const Operand& a, const Operand& b) {
  return compare("equal", CompareOp::kEqual, a, b);
}

Variable not_equal(const Operand& a, const Operand& b) {
  return equal(compare("not_equal", CompareOp::kEqual, a, b), 0);
}

Variable operator<(const Operand& a, const Operand& b) {
  return compare("less", CompareOp::kLess, a, b);
}

Variable operator<=(const Operand& a, const Operand& b) {
  return compare("less_or_equal", CompareOp::kLessOrEqual, a, b);
}

Variable operator>(const Operand& a, const Operand& b) {
  return compare("greater", CompareOp::kLess, b, a);
}

Variable operator>=(const Operand& a, const Operand& b) {
  return compare("greater_or_equal", CompareOp::kLessOrEqual, b, a);
}

Variable where(const Variable& condition, const Operand& a, const Operand& b) {
  if (condition.dtype() != DType::kBool) {
    fail_fmt("where: the condition must be bool, not {} {}", condition.dtype(), condition.shape());
  }
  Runtime& runtime = internal::common_runtime("where", {&condition, &a.variable, &b.variable});
  const DType dtype = internal::promoted_dtype(a, b);
  const Tensor& choice = condition.value();
  const Tensor left = internal::tensor_of(a, runtime, dtype);
  const Tensor right = internal::tensor_of(b, runtime, dtype);
  const Shape shape = broadcast_shapes("where", choice.shape(),
                                       broadcast_shapes("where", left.shape(), right.shape()));
  const Tensor result = internal::empty_result(shape, dtype, {&left, &right, &choice});
  runtime.launch(kernel::Select{.condition = choice.expand(shape),
                                .a = left.expand(shape),
                                .b = right.expand(shape),
                                .output = result});

  const std::array shapes = {left.shape(), right.shape()};
  return record_op("where", result, {a.variable, b.variable}, {choice}, [shapes](Backward& pass) {
    for (const int i : {0, 1}) {
      if (!pass.needs(i)) continue;
      const Variable grad =
          i == 0 ? where(pass.saved(0), pass.grad(), 0) : where(pass.saved(0), 0, pass.grad());
      pass.set(i, internal::sum_to_shape(grad.value(), shapes[i]));
    }
  });
}

Variable clamp(const Variable& x, const Operand& low, const Operand& high) {
  const Variable raised = where(compare("clamp", CompareOp::kLess, x, low), low, x);
  return where(compare("clamp", CompareOp::kLess, high, raised), high, raised);
}

}  // namespace coppice
