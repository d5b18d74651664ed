#include "tensor/conformance/cases.h"

namespace coppice::conformance {

Pruning::Pruning(Trial& trial, const Spec& weight, bool is_pruned)
    : trial_(trial), weight_(weight), live_(weight.shape.count(), true) {
  if (!is_pruned) return;
  // From nearly as many as the sparse kernels take, down to none at all.
  const auto odds = trial.any_of<uint32_t>({5, 12, 12, 30, 30, 200, 1U << 30});
  trial.note("1 weight in {}", odds);
  for (auto&& is_live : live_) is_live = trial.one_in(odds);
  mask_ = trial.input({weight.shape, DType::kBool, weight.strides},
                      [&](int64_t i) { return live_[i] ? 1.0 : 0.0; });
}

Operand& Pruning::weights() const {
  return trial_.input(weight_, [&](int64_t i) { return live_[i] ? trial_.noise() : 0.0; });
}

Tolerance Pruning::for_gradient(Tolerance tolerance) const {
  tolerance.slack = [live = live_, slack = tolerance.slack](const Element& element) {
    constexpr double kAllOfIt = 0x1p24;  // In roundings of fp32.
    return slack(element) + (live[element.index] ? 0 : kAllOfIt * element.size);
  };
  return tolerance;
}

}  // namespace coppice::conformance
