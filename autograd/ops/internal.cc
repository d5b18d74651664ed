#include "autograd/ops/internal.h"

#include <algorithm>

#include "autograd/modes.h"
#include "autograd/node.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice::internal {
namespace {

// fill() takes a double, so an integer of over 53 bits comes in two parts.
Tensor exact_integer(Runtime& runtime, int64_t value) {
  const auto scalar = [&](int64_t part) {
    return Tensor::full(runtime, {}, static_cast<double>(part), {DType::kInt64});
  };
  const int64_t low = value % (int64_t{1} << 53);
  Tensor tensor = scalar(low);
  if (low != value) tensor.add_in_place(scalar(value - low));
  return tensor;
}

}  // namespace

Runtime& common_runtime(const char* op, std::initializer_list<const Variable*> operands) {
  Runtime* runtime = nullptr;
  for (const Variable* operand : operands) {
    if (!operand->is_defined()) continue;
    if (runtime != nullptr && runtime != &operand->runtime()) {
      fail_fmt("{}: the tensors belong to different runtimes", op);
    }
    runtime = &operand->runtime();
  }
  if (runtime == nullptr) fail_fmt("{}: no operand is a defined tensor", op);
  return *runtime;
}

DType promoted_dtype(const Operand& a, const Operand& b) {
  if (b.is_number && is_floating(a.dtype)) return a.dtype;
  if (a.is_number && is_floating(b.dtype)) return b.dtype;
  return std::max(a.dtype, b.dtype);
}

Tensor tensor_of(const Operand& operand, Runtime& runtime, DType dtype) {
  if (operand.is_number && dtype == DType::kInt64) return exact_integer(runtime, operand.integer);
  if (operand.is_number) return Tensor::full(runtime, {}, operand.number, {dtype});
  if (!operand.variable.is_defined()) fail("an undefined tensor was used");
  return operand.variable.value().to(dtype);
}

Tensor empty_result(const Shape& shape, DType dtype,
                    std::initializer_list<const Tensor*> operands) {
  for (const Tensor* operand : operands) {
    if (operand->shape() == shape) return operand->empty_like(dtype);
  }
  return Tensor::empty((*operands.begin())->runtime(), shape, {dtype});
}

DType product_dtype(const char* op, const Variable& a, const Variable& b) {
  const DType dtype = std::max(a.dtype(), b.dtype());
  if (!is_floating(dtype)) {
    fail_fmt("{}: neither {} {} nor {} {} is floating. Use cast().", op, a.dtype(), a.shape(),
             b.dtype(), b.shape());
  }
  return autocast_dtype(a.runtime(), dtype);
}

Tensor mask_of(const Variable& weight) {
  const auto* leaf = dynamic_cast<const Leaf*>(Node::of(weight).get());
  return leaf != nullptr ? leaf->mask : Tensor();
}

Tensor GradientBuffer::mask() const {
  const auto leaf = std::dynamic_pointer_cast<Leaf>(node_.lock());
  return leaf && !leaf->wants_dense_grad ? leaf->mask : Tensor();
}

Tensor GradientBuffer::take(Runtime& runtime, const TensorOptions& options) const {
  const auto leaf = std::dynamic_pointer_cast<Leaf>(node_.lock());
  const Tensor lent = leaf ? leaf->lend_buffer(options) : Tensor();
  return lent.is_defined() ? lent : Tensor::empty(runtime, shape_, options);
}

Tensor as_indices(const char* op, const Variable& indices) {
  if (indices.dtype() != DType::kInt64 && indices.dtype() != DType::kUInt8) {
    fail_fmt("{}: indices must be int64 or uint8, not {} {}", op, indices.dtype(), indices.shape());
  }
  return indices.value().to(DType::kInt64);
}

Variable unary_op(const char* op, kernel::UnaryOp kind, const Variable& x, double alpha) {
  const Tensor input = x.value().to(at_least_floating(x.dtype()));
  const Tensor output = input.empty_like(input.dtype());
  x.runtime().launch(kernel::Unary{.op = kind, .alpha = alpha, .input = input, .output = output});

  const bool is_affine = kind == kernel::UnaryOp::kScale || kind == kernel::UnaryOp::kShift;
  const Tensor saved = is_affine ? Tensor() : kernel::saves_output(kind) ? output : input;
  return record_op(op, output, {x}, {saved}, [kind, alpha, is_affine](Backward& pass) {
    if (kind == kernel::UnaryOp::kShift) return pass.set(0, pass.grad());
    // The kernel ignores `saved` for an affine op, but still wants a view of the right shape.
    const Tensor& at = is_affine ? pass.grad() : pass.saved(0);
    const Tensor grad_input = at.empty_like(at.dtype());
    at.runtime().launch(kernel::UnaryBackward{.op = kind,
                                              .alpha = alpha,
                                              .grad_output = pass.grad(),
                                              .saved = at,
                                              .grad_input = grad_input});
    pass.set(0, grad_input);
  });
}

Shape fold_around(const Shape& shape, int axis) {
  Shape folded{1, shape[axis], 1};
  for (int i = 0; i < shape.rank(); ++i) {
    if (i != axis) folded[i < axis ? 0 : 2] *= shape[i];
  }
  return folded;
}

Shape channels_to_end(int rank) {
  Shape axes{0, 1};
  for (int axis = 2; axis < rank; ++axis) axes.insert(axis - 1, axis);
  return axes;
}

Shape channels_from_end(int rank) {
  Shape axes{0, rank - 1};
  for (int axis = 1; axis < rank - 1; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace coppice::internal
