#include <cmath>

#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

using internal::saved_for;
using internal::sum_to_shape;
using internal::unary_op;
using kernel::BinaryOp;
using kernel::CompareOp;
using kernel::UnaryOp;

// The operands in the dtypes that the kernel took and their own shapes, and the result.
struct Computed {
  Tensor a;
  Tensor b;
  Tensor result;
};

Computed compute(const char* op, BinaryOp kind, const Operand& a, const Operand& b) {
  Runtime& runtime = internal::common_runtime(op, {&a.variable, &b.variable});
  const DType promoted = internal::promoted_dtype(a, b);
  const DType dtype = kind == BinaryOp::kDivide ? internal::at_least_floating(promoted)
                                                : internal::at_least_int64(promoted);
  const auto tensor_of = [&](const Operand& operand) {
    // The kernel widens an addend as it reads.
    const bool stays = kind == BinaryOp::kAdd && dtype == DType::kFloat32 && !operand.is_number &&
                       operand.dtype == DType::kBFloat16;
    return internal::tensor_of(operand, runtime, stays ? operand.dtype : dtype);
  };
  const Tensor left = tensor_of(a);
  const Tensor right = tensor_of(b);
  const Shape shape = broadcast_shapes(op, left.shape(), right.shape());
  const Tensor result = internal::empty_result(shape, dtype, {&left, &right});
  runtime.launch(kernel::Binary{
      .op = kind, .a = left.expand(shape), .b = right.expand(shape), .output = result});
  return {left, right, result};
}

// Records an op whose `partial(pass, i)` is the gradient of operand i, before broadcasting is
// undone.
template <class Partial>
Variable record_binary(const char* op, const Operand& a, const Operand& b, const Tensor& result,
                       const std::vector<Tensor>& saved, Partial partial) {
  const std::array shapes = {a.variable.shape(), b.variable.shape()};
  return record_op(op, result, {a.variable, b.variable}, saved, [shapes, partial](Backward& pass) {
    for (const int i : {0, 1}) {
      if (pass.needs(i)) pass.set(i, sum_to_shape(partial(pass, i).value(), shapes[i]));
    }
  });
}

// Such a pair needs no tensor for the number, which also keeps its precision beside bf16.
bool is_floating_and_number(const Operand& a, const Operand& b) {
  return !a.is_number && is_floating(a.dtype) && b.is_number;
}

bool is_zero(const Operand& x) { return x.is_number && x.number == 0 && !std::signbit(x.number); }

Variable extreme(const char* op, BinaryOp kind, const Operand& a, const Operand& b) {
  const auto [left, right, result] = compute(op, kind, a, b);
  return record_binary(op, a, b, result, {left, right}, [kind](Backward& pass, int i) {
    const Tensor& own = pass.saved(i);
    const Tensor& other = pass.saved(1 - i);
    const Variable loses = kind == BinaryOp::kMaximum ? own < other : own > other;
    return where(loses, 0, where(equal(own, other), pass.grad() * 0.5, pass.grad()));
  });
}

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

Variable operator+(const Operand& a, const Operand& b) {
  const TracedOp traced(OpKind::kAdd, {a, b});
  if (is_floating_and_number(a, b)) {
    return traced.result(unary_op("add", UnaryOp::kShift, a.variable, b.number));
  }
  if (is_floating_and_number(b, a)) return traced.result(b + a);
  return traced.result(record_binary("add", a, b, compute("add", BinaryOp::kAdd, a, b).result, {},
                                     [](Backward& pass, int) { return Variable(pass.grad()); }));
}

Variable operator-(const Operand& a, const Operand& b) {
  const TracedOp traced(OpKind::kSubtract, {a, b});
  if (is_floating_and_number(a, b)) return traced.result(a + -b.number);
  if (is_floating_and_number(b, a)) return traced.result(-b.variable + a);
  return traced.result(record_binary(
      "subtract", a, b, compute("subtract", BinaryOp::kSubtract, a, b).result, {},
      [](Backward& pass, int i) { return i == 0 ? Variable(pass.grad()) : -pass.grad(); }));
}

Variable operator*(const Operand& a, const Operand& b) {
  const TracedOp traced(OpKind::kMultiply, {a, b});
  if (is_floating_and_number(a, b)) {
    return traced.result(unary_op("multiply", UnaryOp::kScale, a.variable, b.number));
  }
  if (is_floating_and_number(b, a)) return traced.result(b * a);
  const auto [left, right, result] = compute("multiply", BinaryOp::kMultiply, a, b);
  return traced.result(record_binary(
      "multiply", a, b, result, {saved_for(a.variable, right), saved_for(b.variable, left)},
      [](Backward& pass, int i) { return pass.grad() * pass.saved(i); }));
}

Variable operator/(const Operand& a, const Operand& b) {
  const TracedOp traced(OpKind::kDivide, {a, b});
  // Rounding the divisor to bf16 would lose far more than taking its reciprocal does.
  if (a.dtype == DType::kBFloat16 && b.is_number) return traced.result(a * (1 / b.number));
  const auto [left, right, result] = compute("divide", BinaryOp::kDivide, a, b);
  return traced.result(record_binary("divide", a, b, result, {right, saved_for(b.variable, result)},
                                     [](Backward& pass, int i) {
                                       const Variable share = pass.grad() / pass.saved(0);
                                       return i == 0 ? share : -(share * pass.saved(1));
                                     }));
}

Variable operator-(const Variable& x) { return x * -1; }

Variable maximum(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kMaximum, {a, b}).result(extreme("maximum", BinaryOp::kMaximum, a, b));
}

Variable minimum(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kMinimum, {a, b}).result(extreme("minimum", BinaryOp::kMinimum, a, b));
}

Variable abs(const Variable& x) {
  return TracedOp(OpKind::kAbs, {x})
      .result(is_floating(x.dtype()) ? unary_op("abs", UnaryOp::kAbs, x) : maximum(x, -x));
}

Variable exp(const Variable& x) { return unary_op(OpKind::kExp, UnaryOp::kExp, x); }

Variable log(const Variable& x) { return unary_op(OpKind::kLog, UnaryOp::kLog, x); }

Variable pow(const Variable& x, double exponent) {
  return TracedOp(OpKind::kPow, {x, Operand(exponent)})
      .result(unary_op("pow", UnaryOp::kPow, x, exponent));
}

// By repeated squaring.
Variable internal::integer_pow(const Variable& x, int64_t exponent) {
  const TracedOp traced(OpKind::kPow, {x, Operand(exponent)});
  if (is_floating(x.dtype()) || exponent < 0) {
    return traced.result(pow(x, static_cast<double>(exponent)));
  }
  if (exponent == 0) return traced.result(x * 0 + 1);
  const Variable root = integer_pow(x, exponent / 2);
  return traced.result(exponent % 2 == 0 ? root * root : root * root * x);
}

Variable sqrt(const Variable& x) { return unary_op(OpKind::kSqrt, UnaryOp::kSqrt, x); }

Variable cast(const Variable& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  const TracedOp traced(OpKind::kCast, {x});
  return traced.result(record_op("cast", x.value().to(dtype), {x}, {},
                                 [](Backward& pass) { pass.set(0, pass.grad()); }));
}

Variable equal(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kEqual, {a, b}).result(compare("equal", CompareOp::kEqual, a, b));
}

Variable not_equal(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kNotEqual, {a, b})
      .result(equal(compare("not_equal", CompareOp::kEqual, a, b), 0));
}

Variable operator<(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kLess, {a, b}).result(compare("less", CompareOp::kLess, a, b));
}

Variable operator<=(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kLessOrEqual, {a, b})
      .result(compare("less_or_equal", CompareOp::kLessOrEqual, a, b));
}

Variable operator>(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kGreater, {a, b}).result(compare("greater", CompareOp::kLess, b, a));
}

Variable operator>=(const Operand& a, const Operand& b) {
  return TracedOp(OpKind::kGreaterOrEqual, {a, b})
      .result(compare("greater_or_equal", CompareOp::kLessOrEqual, b, a));
}

Variable where(const Variable& condition, const Operand& a, const Operand& b) {
  const TracedOp traced(OpKind::kWhere, {condition, a, b});
  if (condition.dtype() != DType::kBool) {
    fail_fmt("where: the condition must be bool, not {} {}", condition.dtype(), condition.shape());
  }
  Runtime& runtime = internal::common_runtime("where", {&condition, &a.variable, &b.variable});
  const DType dtype = internal::promoted_dtype(a, b);
  const Tensor& choice = condition.value();
  // The kernel needs no tensor for one 0, so that one is not filled.
  const bool omits_a = is_zero(a);
  const bool omits_b = is_zero(b) && !omits_a;
  const Tensor left =
      omits_a ? Tensor::empty(runtime, {}, {dtype}) : internal::tensor_of(a, runtime, dtype);
  const Tensor right =
      omits_b ? Tensor::empty(runtime, {}, {dtype}) : internal::tensor_of(b, runtime, dtype);
  const Shape shape = broadcast_shapes("where", choice.shape(),
                                       broadcast_shapes("where", left.shape(), right.shape()));
  const Tensor result = internal::empty_result(shape, dtype, {&left, &right, &choice});
  runtime.launch(kernel::Select{.condition = choice.expand(shape),
                                .a = omits_a ? Tensor() : left.expand(shape),
                                .b = omits_b ? Tensor() : right.expand(shape),
                                .output = result});

  const std::array shapes = {left.shape(), right.shape()};
  auto backward = [shapes](Backward& pass) {
    for (const int i : {0, 1}) {
      if (!pass.needs(i)) continue;
      const Variable grad =
          i == 0 ? where(pass.saved(0), pass.grad(), 0) : where(pass.saved(0), 0, pass.grad());
      pass.set(i, internal::sum_to_shape(grad.value(), shapes[i]));
    }
  };
  return traced.result(record_op("where", result, {a.variable, b.variable}, {choice}, backward));
}

Variable clamp(const Variable& x, const Operand& low, const Operand& high) {
  const TracedOp traced(OpKind::kClamp, {x, low, high});
  const Variable raised = where(compare("clamp", CompareOp::kLess, x, low), low, x);
  return traced.result(where(compare("clamp", CompareOp::kLess, high, raised), high, raised));
}

}  // namespace coppice
