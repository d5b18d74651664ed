#include <algorithm>
#include <cmath>

#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

// How many scores may exist at once, unless a single sample has more: enough to fill a GPU.
constexpr int64_t kMostScores = int64_t{1} << 22;

// Values or their gradients: [N, heads, tokens, depth], with any strides.
struct Heads {
  Tensor query;
  Tensor key;
  Tensor value;
};

Tensor transposed(const Tensor& matrices) { return matrices.transpose(1, 2); }

Tensor multiply(const Tensor& a, const Tensor& b, DType dtype) {
  Tensor output = Tensor::empty(a.runtime(), {a.size(0), a.size(1), b.size(2)}, {dtype});
  a.runtime().launch(kernel::Matmul{.a = a, .b = b, .output = output});
  return output;
}

Tensor as_rows(const Tensor& matrices) {
  return matrices.reshape({matrices.size(0) * matrices.size(1), matrices.size(2)});
}

// Some samples, each of whose heads is one matrix of a stack.
class Samples {
 public:
  Samples(int64_t begin, int64_t end) : begin_(begin), end_(end) {}

  Tensor take(const Tensor& all, double scale = 1) const {
    const Tensor part = all.slice(0, begin_, end_);
    const Tensor stack = Tensor::empty(all.runtime(), part.shape(), {all.dtype()});
    scale_into(stack, part, scale);
    return stack.reshape({part.size(0) * part.size(1), part.size(2), part.size(3)});
  }

  void put(const Tensor& all, const Tensor& stack, double scale = 1) const {
    const Tensor part = all.slice(0, begin_, end_);
    scale_into(part, stack.reshape(part.shape()), scale);
  }

 private:
  static void scale_into(const Tensor& output, const Tensor& input, double scale) {
    input.runtime().launch(kernel::Unary{
        .op = kernel::UnaryOp::kScale, .alpha = scale, .input = input, .output = output});
  }

  int64_t begin_;
  int64_t end_;
};

std::vector<Samples> in_turns(const Heads& heads) {
  const int64_t count = heads.query.size(0);
  const int64_t scores = heads.query.size(1) * heads.query.size(2) * heads.key.size(2);
  const int64_t step = std::max<int64_t>(kMostScores / std::max<int64_t>(scores, 1), 1);
  std::vector<Samples> turns;
  for (int64_t next = 0; next < count; next += step) {
    turns.emplace_back(next, std::min(next + step, count));
  }
  return turns;
}

double scale_of(const Heads& heads) {
  return 1 / std::sqrt(static_cast<double>(heads.query.size(3)));
}

Tensor weights_of(const Tensor& scaled_query, const Tensor& key) {
  const Tensor scores = multiply(scaled_query, transposed(key), accumulator_of(key.dtype()));
  Tensor weights = scores.empty_like(scores.dtype());
  key.runtime().launch(
      kernel::Softmax{.logarithm = false, .input = as_rows(scores), .output = as_rows(weights)});
  return weights;
}

void attend(const Heads& heads, const Tensor& output) {
  const DType dtype = output.dtype();
  for (const Samples& some : in_turns(heads)) {
    const Tensor weights =
        weights_of(some.take(heads.query, scale_of(heads)), some.take(heads.key));
    some.put(output, multiply(weights.to(dtype), some.take(heads.value), dtype));
  }
}

void attend_backward(const Heads& heads, const Tensor& grad_output, const Heads& grads) {
  const DType dtype = grad_output.dtype();
  for (const Samples& some : in_turns(heads)) {
    const Tensor query = some.take(heads.query, scale_of(heads));
    const Tensor key = some.take(heads.key);
    const Tensor grad = some.take(grad_output);
    const Tensor weights = weights_of(query, key);
    some.put(grads.value, multiply(transposed(weights.to(dtype)), grad, dtype));

    const Tensor grad_weights = multiply(grad, transposed(some.take(heads.value)), weights.dtype());
    Tensor grad_scores = weights.empty_like(weights.dtype());
    grad.runtime().launch(kernel::SoftmaxBackward{.logarithm = false,
                                                  .grad_output = as_rows(grad_weights),
                                                  .output = as_rows(weights),
                                                  .grad_input = as_rows(grad_scores)});
    grad_scores = grad_scores.to(dtype);
    some.put(grads.query, multiply(grad_scores, key, dtype), scale_of(heads));
    some.put(grads.key, multiply(transposed(grad_scores), query, dtype));
  }
}

// Part `index` of [N, tokens, parts * width], as [N, heads, tokens, width / heads].
Tensor split_heads(const Tensor& tokens, int64_t heads, int64_t index = 0, int64_t parts = 1) {
  const int64_t depth = tokens.size(2) / parts / heads;
  return tokens.reshape({tokens.size(0), tokens.size(1), parts, heads, depth})
      .select(2, index)
      .transpose(1, 2);
}

Heads unpack(const Tensor& packed, int64_t heads) {
  return {split_heads(packed, heads, 0, 3), split_heads(packed, heads, 1, 3),
          split_heads(packed, heads, 2, 3)};
}

Tensor room_for(const Tensor& tensor) { return tensor.empty_like(tensor.dtype()); }

}  // namespace

Variable attention(const Variable& query, const Variable& key, const Variable& value) {
  const TracedOp traced(OpKind::kAttention, {query, key, value});
  Runtime& runtime = internal::common_runtime("attention", {&query, &key, &value});
  const Shape& q = query.shape();
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4 || q[3] == 0 ||
      key.shape() != Shape{q[0], q[1], key.size(2), q[3]} ||
      value.shape() != Shape{q[0], q[1], key.size(2), value.size(3)}) {
    fail_fmt(
        "attention: query {}, key {} and value {} do not fit. They must be [N, heads, queries, "
        "depth], [N, heads, keys, depth] and [N, heads, keys, width].",
        q, key.shape(), value.shape());
  }
  const DType dtype = std::max(internal::product_dtype("attention", query, key),
                               internal::product_dtype("attention", key, value));
  const Heads heads{query.value().to(dtype), key.value().to(dtype), value.value().to(dtype)};
  const Tensor output = Tensor::empty(runtime, {q[0], q[1], q[2], value.size(3)}, {dtype});
  attend(heads, output);
  auto backward = [](Backward& pass) {
    const Heads saved{pass.saved(0), pass.saved(1), pass.saved(2)};
    const Heads grads{room_for(saved.query), room_for(saved.key), room_for(saved.value)};
    attend_backward(saved, pass.grad(), grads);
    pass.set(0, grads.query);
    pass.set(1, grads.key);
    pass.set(2, grads.value);
  };
  return traced.result(record_op("attention", output, {query, key, value},
                                 {heads.query, heads.key, heads.value}, backward));
}

Variable self_attention(const Variable& packed, int64_t heads) {
  const TracedOp traced(OpKind::kSelfAttention, {packed});
  if (packed.rank() != 3 || heads < 1 || packed.size(2) == 0 || packed.size(2) % (3 * heads) != 0) {
    fail_fmt(
        "self_attention: shape {} is not [N, tokens, 3 * width] with a width that can be cut into "
        "{} heads",
        packed.shape(), heads);
  }
  const DType dtype = internal::product_dtype("self_attention", packed, packed);
  const Tensor input = packed.value().to(dtype).contiguous();
  const Tensor output =
      Tensor::empty(input.runtime(), {input.size(0), input.size(1), input.size(2) / 3}, {dtype});
  attend(unpack(input, heads), split_heads(output, heads));
  auto backward = [heads](Backward& pass) {
    const Tensor grad_input = room_for(pass.saved(0));
    attend_backward(unpack(pass.saved(0), heads), split_heads(pass.grad(), heads),
                    unpack(grad_input, heads));
    pass.set(0, grad_input);
  };
  return traced.result(record_op("self_attention", output, {packed}, {input}, backward),
                       {{"heads", heads}});
}

}  // namespace coppice
