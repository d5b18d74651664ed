#include "autograd/ops/dropout.h"

#include "autograd/ops/arithmetic.h"
#include "autograd/ops/internal.h"
#include "autograd/random_state.h"
#include "base/text.h"

namespace coppice {
namespace {

// An image's features are numbered in channels-last order, whatever its strides.
Tensor drop(const Tensor& x, double probability, uint64_t layer_key, const Tensor& position) {
  constexpr Layout kLayout = Layout::kChannelsLast;
  const int64_t samples = x.rank() == 0 ? 1 : x.size(0);
  const Shape rows{samples, samples == 0 ? 0 : x.count() / samples};
  const Tensor input = x.contiguous(kLayout).flat().reshape(rows);
  const Tensor output = input.empty_like(x.dtype());
  x.runtime().launch(kernel::Dropout{.probability = probability,
                                     .layer_key = layer_key,
                                     .position = position,
                                     .input = input,
                                     .output = output});
  return output.unflatten(x.shape(), kLayout);
}

}  // namespace

Variable dropout(const Variable& x, double probability, std::string_view layer) {
  if (!(probability >= 0 && probability <= 1)) {
    fail_fmt("dropout: the probability must be from 0 to 1, not {}", probability);
  }
  if (!is_floating(x.dtype())) fail_fmt("dropout: {} {} is not floating", x.dtype(), x.shape());
  if (probability == 0) return x;
  if (probability == 1) return x * 0;

  // Backward draws the same numbers again instead of keeping a mask.
  const Draw draw = next_draw(x.runtime(), layer);
  return record_op("dropout", drop(x.value(), probability, draw.layer_key, draw.position), {x},
                   {draw.position}, [probability, layer_key = draw.layer_key](Backward& pass) {
                     pass.set(0, drop(pass.grad(), probability, layer_key, pass.saved(0)));
                   });
}

}  // namespace coppice
