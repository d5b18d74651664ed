#include "autograd/ops/internal.h"
#include "autograd/rounded_weights.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

using internal::saved_for;

Shape batch_of(Shape shape) {
  shape.erase(shape.rank() - 1);
  shape.erase(shape.rank() - 1);
  return shape;
}

Shape matrices_shape(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Tensor transposed(const Tensor& matrices) { return matrices.transpose(-2, -1); }

// As [batch, rows, columns], with strides that the kernel takes. Neither a transposed operand nor
// one matrix that serves the whole batch is copied.
Tensor as_stack(const Tensor& matrices, const Shape& batch) {
  if (!matrices.is_contiguous() && transposed(matrices).is_contiguous()) {
    return transposed(as_stack(transposed(matrices), batch));
  }
  const int64_t rows = matrices.size(-2);
  const int64_t columns = matrices.size(-1);
  const bool is_single = batch_of(matrices.shape()).count() == 1;
  const Tensor distinct =
      is_single ? matrices : matrices.expand(matrices_shape(batch, rows, columns));
  return distinct.contiguous()
      .unflatten({is_single ? 1 : batch.count(), rows, columns}, Layout::kRowMajor)
      .expand({batch.count(), rows, columns});
}

// Each is optional.
struct ProductExtras {
  Tensor b_mask;
  Tensor output_mask;
  Tensor output;
};

Tensor multiply(const Tensor& a, const Tensor& b, DType dtype, const ProductExtras& extras = {}) {
  const Shape batch = broadcast_shapes("matmul", batch_of(a.shape()), batch_of(b.shape()));
  const Tensor left = as_stack(a, batch);
  const Tensor right = as_stack(b, batch);
  const Shape stack{batch.count(), a.size(-2), b.size(-1)};
  const Tensor output = extras.output.is_defined() ? extras.output.reshape(stack)
                                                   : Tensor::empty(a.runtime(), stack, {dtype});
  const auto stacked = [&](const Tensor& mask) {
    return mask.is_defined() ? as_stack(mask, batch) : mask;
  };
  a.runtime().launch(kernel::Matmul{.a = left,
                                    .b = right,
                                    .output = output,
                                    .b_mask = stacked(extras.b_mask),
                                    .output_mask = stacked(extras.output_mask)});
  return output.reshape(matrices_shape(batch, a.size(-2), b.size(-1)));
}

// Only an operand that came as bf16 gets its gradient rounded to bf16.
DType gradient_dtype(const Variable& operand, DType dtype) {
  return operand.dtype() == dtype ? dtype : accumulator_of(dtype);
}

Variable matrix_product(const Variable& a, const Variable& b, DType dtype) {
  const Tensor left = a.value().to(dtype);
  const Tensor right = b.value().to(dtype);
  const std::array shapes = {a.shape(), b.shape()};
  const std::array dtypes = {gradient_dtype(a, dtype), gradient_dtype(b, dtype)};
  return record_op("matmul", multiply(left, right, dtype), {a, b},
                   {saved_for(a, right), saved_for(b, left)}, [shapes, dtypes](Backward& pass) {
                     for (const int i : {0, 1}) {
                       if (!pass.needs(i)) continue;
                       const Tensor other = transposed(pass.saved(i));
                       const Tensor grad = i == 0 ? multiply(pass.grad(), other, dtypes[i])
                                                  : multiply(other, pass.grad(), dtypes[i]);
                       pass.set(i, internal::sum_to_shape(grad, shapes[i]));
                     }
                   });
}

bool can_multiply(const Shape& a, const Shape& b) {
  if (a.rank() == 0 || b.rank() == 0) return false;
  for (int back = 3; back <= a.rank() && back <= b.rank(); ++back) {
    const int64_t left = a[a.rank() - back];
    const int64_t right = b[b.rank() - back];
    if (left != right && left != 1 && right != 1) return false;
  }
  return a[a.rank() - 1] == b[b.rank() == 1 ? 0 : b.rank() - 2];
}

// Applies `product` to `x` [..., in] as one matrix, whose rows are all of the leading axes.
template <class Product>
Variable by_rows(const Variable& x, const Product& product) {
  const Shape folded = internal::fold_around(x.shape(), x.rank() - 1);
  const Variable rows = product(reshape(x, {folded[0], folded[1]}));
  Shape shape = x.shape();
  shape[x.rank() - 1] = rows.size(1);
  return reshape(rows, shape);
}

Variable product_of_any_rank(const Variable& a, const Variable& b, DType dtype) {
  if (b.rank() == 1) return squeeze(product_of_any_rank(a, unsqueeze(b, 1), dtype), -1);
  if (b.rank() == 2) {
    return by_rows(a, [&](const Variable& rows) { return matrix_product(rows, b, dtype); });
  }
  if (a.rank() == 1) return squeeze(matrix_product(unsqueeze(a, 0), b, dtype), -2);
  return matrix_product(a, b, dtype);
}

// x W' + bias. A GPU adds the bias to the rounded product, which spares it a trip through fp32.
Tensor affine(const Tensor& input, const Tensor& matrix, const Tensor& mask, const Tensor& bias) {
  const DType dtype = input.dtype();
  const bool is_wide = bias.is_defined() && input.runtime().device().is_host();
  Tensor sums = multiply(input, transposed(matrix), is_wide ? accumulator_of(dtype) : dtype,
                         {.b_mask = mask.is_defined() ? transposed(mask) : Tensor()});
  if (!bias.is_defined()) return sums;
  const Tensor addend = bias.to(accumulator_of(dtype)).expand(sums.shape());
  Tensor output = sums.dtype() == dtype ? sums : sums.empty_like(dtype);
  input.runtime().launch(
      kernel::Binary{.op = kernel::BinaryOp::kAdd, .a = sums, .b = addend, .output = output});
  return output;
}

Variable linear_of_rows(const Variable& x, const Variable& weight, const Variable& bias) {
  const DType dtype = internal::product_dtype("linear", x, weight);
  const Tensor input = x.value().to(dtype);
  const Tensor matrix = RoundedWeights::find(weight.value(), dtype).to(dtype);
  const Tensor mask = internal::mask_of(weight);

  const std::array dtypes = {gradient_dtype(x, dtype), gradient_dtype(weight, dtype)};
  auto backward = [dtypes, mask, buffer = internal::GradientBuffer(weight)](Backward& pass) {
    const Tensor grad = pass.grad().contiguous();
    if (pass.needs(0)) pass.set(0, multiply(grad, pass.saved(0), dtypes[0], {.b_mask = mask}));
    if (pass.needs(1)) {
      pass.set(1, multiply(transposed(grad), pass.saved(1), dtypes[1],
                           {.output_mask = buffer.mask(),
                            .output = buffer.take(grad.runtime(), {dtypes[1]})}));
    }
    if (pass.needs(2)) pass.set(2, internal::sum_to_shape(grad, {grad.size(1)}));
  };
  return record_op("linear", affine(input, matrix, mask, bias.value()), {x, weight, bias},
                   {saved_for(x, matrix), saved_for(weight, input)}, backward);
}

}  // namespace

Variable matmul(const Variable& a, const Variable& b) {
  const TracedOp traced(OpKind::kMatmul, {a, b});
  internal::common_runtime("matmul", {&a, &b});
  if (!can_multiply(a.shape(), b.shape())) {
    fail_fmt("matmul: shapes {} and {} cannot be multiplied", a.shape(), b.shape());
  }
  return traced.result(product_of_any_rank(a, b, internal::product_dtype("matmul", a, b)));
}

Variable linear(const Variable& x, const Variable& weight, const Variable& bias) {
  const TracedOp traced(OpKind::kLinear, {x, weight, bias});
  internal::common_runtime("linear", {&x, &weight, &bias});
  if (x.rank() == 0 || weight.rank() != 2 || x.size(-1) != weight.size(1)) {
    fail_fmt("linear: input {} does not fit weight {}. They must be [..., in] and [out, in].",
             x.shape(), weight.shape());
  }
  if (bias.is_defined() && bias.shape() != Shape{weight.size(0)}) {
    fail_fmt("linear: bias {} does not fit weight {}", bias.shape(), weight.shape());
  }
  return traced.result(
      by_rows(x, [&](const Variable& rows) { return linear_of_rows(rows, weight, bias); }));
}

}  // namespace coppice
