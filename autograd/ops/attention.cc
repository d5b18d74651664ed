#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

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

void scale_into(const Tensor& output, const Tensor& input, double scale) {
  input.runtime().launch(kernel::Unary{
      .op = kernel::UnaryOp::kScale, .alpha = scale, .input = input, .output = output});
}

// A scaled copy of heads with no gaps, and with `padding` more tokens, which are 0.
Tensor packed_heads(const Tensor& heads, double scale = 1, int64_t padding = 0) {
  Shape shape = heads.shape();
  shape[2] += padding;
  Tensor copy = Tensor::empty(heads.runtime(), shape, {heads.dtype()});
  scale_into(copy.slice(2, 0, heads.size(2)), heads, scale);
  if (padding > 0) copy.slice(2, heads.size(2), shape[2]).fill(0);
  return copy;
}

// Some samples, each of whose heads is one matrix of a stack.
class Samples {
 public:
  Samples(int64_t begin, int64_t end) : begin_(begin), end_(end) {}

  // Their part of packed heads.
  Tensor of(const Tensor& all) const {
    return all.slice(0, begin_, end_)
        .reshape({(end_ - begin_) * all.size(1), all.size(2), all.size(3)});
  }
  // A copy of their part of any heads.
  Tensor take(const Tensor& all) const {
    return Samples(0, end_ - begin_).of(packed_heads(all.slice(0, begin_, end_)));
  }
  // Drops any padding.
  void put(const Tensor& all, const Tensor& stack, double scale = 1) const {
    scale_into(all.slice(0, begin_, end_), by_head(stack).slice(2, 0, all.size(2)), scale);
  }

  // Their part of a tensor that broadcasts to [N, heads, queries, keys].
  Tensor part_of(const Tensor& all) const {
    return all.size(0) == 1 ? all : all.slice(0, begin_, end_);
  }
  // A stack of matrices as [samples, heads, rows, columns].
  Tensor by_head(const Tensor& stack) const {
    const int64_t count = end_ - begin_;
    return stack.reshape({count, stack.size(0) / count, stack.size(1), stack.size(2)});
  }

 private:
  int64_t begin_;
  int64_t end_;
};

std::vector<Samples> in_turns(const Heads& heads) {
  // How many scores may exist at once, unless a single sample has more. A GPU's hold all of
  // ViT-B/16's at a batch of 256.
  const int64_t most_scores = int64_t{1} << (heads.key.runtime().device().is_host() ? 22 : 27);
  const int64_t count = heads.query.size(0);
  const int64_t scores = heads.query.size(1) * heads.query.size(2) * heads.key.size(2);
  const int64_t step = std::max<int64_t>(most_scores / std::max<int64_t>(scores, 1), 1);
  std::vector<Samples> turns;
  for (int64_t next = 0; next < count; next += step) {
    turns.emplace_back(next, std::min(next + step, count));
  }
  return turns;
}

double scale_of(const Heads& heads) {
  return 1 / std::sqrt(static_cast<double>(heads.query.size(3)));
}

// The operands as the products take them, which is also how backward gets them: the query is
// scaled.
struct Operands {
  static Operands of(const Heads& heads) {
    // Tensor cores want each row of scores to start on 16 bytes.
    const int64_t keys = heads.key.size(2);
    const int64_t padding = heads.key.runtime().device().is_host() ? 0 : (8 - keys % 8) % 8;
    return {{packed_heads(heads.query, scale_of(heads)), packed_heads(heads.key, 1, padding),
             packed_heads(heads.value, 1, padding)},
            keys};
  }
  Heads unpadded() const {
    return {heads.query, heads.key.slice(2, 0, keys), heads.value.slice(2, 0, keys)};
  }

  Heads heads;
  int64_t keys;  // Without the padding.
};

Shape shape_of_scores(const Heads& heads) {
  return {heads.query.size(0), heads.query.size(1), heads.query.size(2), heads.key.size(2)};
}

void check_mask(const char* op, const Variable& mask, const Heads& heads) {
  if (!mask.is_defined()) return;
  const Shape scores = shape_of_scores(heads);
  bool fits = mask.rank() <= 4 && (mask.dtype() == DType::kBool || is_floating(mask.dtype()));
  for (int axis = -mask.rank(); fits && axis < 0; ++axis) {
    fits = mask.size(axis) == 1 || mask.size(axis) == scores[axis];
  }
  if (fits) return;
  fail_fmt("{}: the mask must be bool or floating, and broadcast to the scores {}. It is {} {}.",
           op, scores, mask.dtype(), mask.shape());
}

Tensor with_four_axes(Tensor tensor) {
  while (tensor.rank() < 4) tensor = tensor.unsqueeze(0);
  return tensor;
}

// What the options do to the scores. Both broadcast to them, and either may be undefined.
struct Masking {
  Masking(const Heads& heads, const Tensor& mask, bool is_causal) {
    if (!mask.is_defined() && !is_causal) return;
    constexpr double kHidden = -std::numeric_limits<double>::infinity();
    Runtime& runtime = heads.key.runtime();
    const DType wide = accumulator_of(heads.key.dtype());
    Variable added = Tensor::zeros(runtime, {}, {wide});
    if (mask.is_defined()) {
      added = is_floating(mask.dtype()) ? Variable(mask.to(wide)) : where(mask, added, kHidden);
    }
    if (is_causal) {
      const auto places = [&](const Tensor& x) { return cast(arange(runtime, x.size(2)), wide); };
      added = where(places(heads.key) <= unsqueeze(places(heads.query), 1), added, kHidden);
    }
    bias = with_four_axes(added.value());
    if (!mask.is_defined()) return;
    // The softmax of a row that is all hidden would be NaN.
    const Variable sees = sum(cast(equal(bias, kHidden), wide), 3, /*keepdim=*/true) < bias.size(3);
    bias = where(sees, bias, 0).value();
    sees_a_key = sees.value().to(wide);
  }

  Tensor bias;
  Tensor sees_a_key;  // 1 or 0, for each query.
};

// The padding's are 0.
Tensor weights_of(const Samples& some, const Operands& operands, const Masking& masking,
                  DType dtype) {
  const Tensor key = some.of(operands.heads.key);
  const Tensor scores =
      multiply(some.of(operands.heads.query), transposed(key), accumulator_of(key.dtype()));
  if (masking.bias.is_defined()) {
    some.by_head(scores).slice(3, 0, operands.keys).add_in_place(some.part_of(masking.bias));
  }
  Tensor weights = scores.empty_like(dtype);
  key.runtime().launch(kernel::Softmax{.logarithm = false,
                                       .input = as_rows(scores),
                                       .output = as_rows(weights),
                                       .padding = key.size(1) - operands.keys});
  if (!masking.sees_a_key.is_defined()) return weights;
  const Variable seen = some.by_head(weights) * some.part_of(masking.sees_a_key).to(dtype);
  return seen.value().contiguous().reshape(weights.shape());
}

// Returns what backward needs: the mask, and the operands.
std::vector<Tensor> attend(const Heads& heads, const AttentionOptions& options,
                           const Tensor& output) {
  const DType dtype = output.dtype();
  const Masking masking(heads, options.mask.value(), options.is_causal);
  const Operands operands = Operands::of(heads);
  const auto& [query, key, value] = operands.heads;
  for (const Samples& some : in_turns(operands.heads)) {
    some.put(output, multiply(weights_of(some, operands, masking, dtype), some.of(value), dtype));
  }
  return {options.mask.value(), query, key, value};
}

// The mask is the op's first input.
void attend_backward(Backward& pass, bool is_causal, const Tensor& grad_output,
                     const Heads& grads) {
  const DType dtype = grad_output.dtype();
  const DType wide = accumulator_of(dtype);
  const Tensor& mask = pass.saved(0);
  const Operands operands{{pass.saved(1), pass.saved(2), pass.saved(3)}, grads.key.size(2)};
  const auto& [query, key, value] = operands.heads;
  const Masking masking(operands.unpadded(), mask, is_causal);
  const Tensor grad_mask =
      pass.needs(0) ? Tensor::zeros(mask.runtime(), mask.shape(), {wide}) : Tensor();
  pass.set(0, grad_mask);
  for (const Samples& some : in_turns(operands.heads)) {
    const Tensor grad = some.take(grad_output);
    const Tensor weights = weights_of(some, operands, masking, wide);
    some.put(grads.value, multiply(transposed(weights.to(dtype)), grad, dtype));

    const Tensor grad_weights = multiply(grad, transposed(some.of(value)), wide);
    Tensor grad_scores = weights.empty_like(pass.needs(0) ? wide : dtype);
    grad.runtime().launch(kernel::SoftmaxBackward{.logarithm = false,
                                                  .grad_output = as_rows(grad_weights),
                                                  .output = as_rows(weights),
                                                  .grad_input = as_rows(grad_scores)});
    if (pass.needs(0)) {
      const Tensor part = some.part_of(with_four_axes(grad_mask));
      part.add_in_place(internal::sum_to_shape(some.by_head(grad_scores).slice(3, 0, operands.keys),
                                               part.shape()));
    }
    grad_scores = grad_scores.to(dtype);
    some.put(grads.query, multiply(grad_scores, some.of(key), dtype), scale_of(grads));
    some.put(grads.key, multiply(transposed(grad_scores), some.of(query), dtype));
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

Tensor room_for(const Backward& pass, const Shape& shape) {
  return Tensor::empty(pass.grad().runtime(), shape, {pass.grad().dtype()});
}

}  // namespace

Variable attention(const Variable& query, const Variable& key, const Variable& value,
                   const AttentionOptions& options) {
  const Variable& mask = options.mask;
  const TracedOp traced(OpKind::kAttention, {query, key, value, mask});
  Runtime& runtime = internal::common_runtime("attention", {&query, &key, &value, &mask});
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
  check_mask("attention", mask, heads);
  const std::vector<Tensor> saved = attend(heads, options, output);
  auto backward = [is_causal = options.is_causal,
                   shapes = std::array{q, key.shape(), value.shape()}](Backward& pass) {
    const Heads grads{room_for(pass, shapes[0]), room_for(pass, shapes[1]),
                      room_for(pass, shapes[2])};
    attend_backward(pass, is_causal, pass.grad(), grads);
    pass.set(1, grads.query);
    pass.set(2, grads.key);
    pass.set(3, grads.value);
  };
  return traced.result(record_op("attention", output, {mask, query, key, value}, saved, backward),
                       {{"is_causal", options.is_causal}});
}

Variable self_attention(const Variable& packed, int64_t heads, const AttentionOptions& options) {
  const Variable& mask = options.mask;
  const TracedOp traced(OpKind::kSelfAttention, {packed, mask});
  internal::common_runtime("self_attention", {&packed, &mask});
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
  check_mask("self_attention", mask, unpack(input, heads));
  const std::vector<Tensor> saved =
      attend(unpack(input, heads), options, split_heads(output, heads));
  auto backward = [heads, is_causal = options.is_causal, shape = input.shape()](Backward& pass) {
    const Tensor grad_input = room_for(pass, shape);
    attend_backward(pass, is_causal, split_heads(pass.grad(), heads), unpack(grad_input, heads));
    pass.set(1, grad_input);
  };
  return traced.result(record_op("self_attention", output, {mask, packed}, saved, backward),
                       {{"heads", heads}, {"is_causal", options.is_causal}});
}

}  // namespace coppice
