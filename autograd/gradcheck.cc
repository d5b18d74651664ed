#include "autograd/gradcheck.h"

#include <algorithm>
#include <cmath>

#include "autograd/modes.h"
#include "base/text.h"

namespace coppice {
namespace {

using Values = std::vector<double>;  // In row-major order.

// The indices of an element.
Shape place_in(Shape shape, size_t element) {
  auto rest = static_cast<int64_t>(element);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const int64_t size = shape[axis];
    shape[axis] = rest % size;
    rest /= size;
  }
  return shape;
}

class Check {
 public:
  Check(const std::function<Variable(const std::vector<Variable>&)>& function,
        const std::vector<Variable>& inputs, const GradcheckOptions& options)
      : function_(function), inputs_(inputs), options_(options) {
    for (Variable& input : inputs_) {
      if (!input.is_defined() || !is_floating(input.dtype())) continue;
      const Tensor copy = input.value().to(DType::kFloat64).clone();
      input = input.requires_grad() ? Variable::leaf(copy) : copy;
    }
    const Variable result = function_(inputs_);
    if (!result.is_defined() || result.dtype() != DType::kFloat64) {
      fail("gradcheck: the function must give an fp64 result for fp64 inputs");
    }
    result_shape_ = result.shape();
    const Values first = result.value().to_vector<double>();
    if (!std::ranges::all_of(first, [](double value) { return std::isfinite(value); })) {
      fail("gradcheck: the result is not finite. Choose inputs within the function's domain.");
    }
    if (forward() != first) {
      fail("gradcheck: the function gives another result each time. Leave out dropout and state.");
    }
  }

  // Backward with a seed of 1 in one place and 0 elsewhere gives one row of the Jacobian.
  // Returns whether backward reached the input.
  bool compare(size_t input) const {
    const Values origin = inputs_[input].value().to_vector<double>();
    const auto outputs = static_cast<size_t>(result_shape_.count());
    std::vector<Values> rows;
    Values mixed_seed;
    for (size_t output = 0; output < outputs; ++output) {
      Values seed(outputs);
      seed[output] = 1;
      rows.push_back(backward(input, seed));
      mixed_seed.push_back(-1.5 + static_cast<double>(output % 4));
    }
    const Values mixed = backward(input, mixed_seed);

    for (size_t element = 0; element < origin.size(); ++element) {
      const Shape place = place_in(inputs_[input].shape(), element);
      const Values above = forward_with(input, origin, element, options_.epsilon);
      const Values below = forward_with(input, origin, element, -options_.epsilon);
      double mixed_rows = 0;
      for (size_t output = 0; output < outputs; ++output) {
        const double numeric = (above[output] - below[output]) / (2 * options_.epsilon);
        mixed_rows += mixed_seed[output] * rows[output][element];
        if (agree(rows[output][element], numeric)) continue;
        fail_fmt(
            "gradcheck: input {}, element {}: backward gives {:.6g} as the derivative of element "
            "{} of the result, but finite differences give {:.6g}",
            input, place, rows[output][element], place_in(result_shape_, output), numeric);
      }
      // Seeds of 0 and 1 would pass a loss's backward that ignores its incoming gradient.
      if (agree(mixed[element], mixed_rows)) continue;
      fail_fmt(
          "gradcheck: input {}, element {}: backward is right only for an incoming gradient of 1. "
          "It must be linear in pass.grad().",
          input, place);
    }
    return inputs_[input].grad().is_defined();
  }

 private:
  bool agree(double actual, double expected) const {
    return std::isfinite(expected) &&
           std::abs(actual - expected) <=
               options_.absolute_tolerance + options_.relative_tolerance * std::abs(expected);
  }

  Values forward() const {
    const Variable result = function_(inputs_);
    if (result.shape() != result_shape_) {
      fail_fmt("gradcheck: the result's shape changed from {} to {}", result_shape_,
               result.shape());
    }
    return result.value().to_vector<double>();
  }

  Values forward_with(size_t input, const Values& origin, size_t element, double shift) const {
    const Tensor& tensor = inputs_[input].value();
    Values shifted = origin;
    shifted[element] += shift;
    tensor.copy_from(Tensor::from(tensor.runtime(), tensor.shape(), shifted));
    Values result = forward();
    tensor.copy_from(Tensor::from(tensor.runtime(), tensor.shape(), origin));
    return result;
  }

  // No gradient counts as zeros.
  Values backward(size_t input, const Values& seed) const {
    const Variable& leaf = inputs_[input];
    leaf.zero_grad();
    const Variable result = function_(inputs_);
    if (result.requires_grad()) result.backward(Tensor::from(leaf.runtime(), result_shape_, seed));
    return leaf.grad().is_defined() ? leaf.grad().to_vector<double>()
                                    : Values(leaf.shape().count());
  }

  const std::function<Variable(const std::vector<Variable>&)>& function_;
  std::vector<Variable> inputs_;
  GradcheckOptions options_;
  Shape result_shape_;
};

}  // namespace

void gradcheck(const std::function<Variable(const std::vector<Variable>&)>& function,
               const std::vector<Variable>& inputs, const GradcheckOptions& options) {
  const auto first = std::ranges::find_if(inputs, &Variable::requires_grad);
  if (first == inputs.end()) {
    fail("gradcheck: no input requires a gradient. Pass those to check as Variable::leaf(tensor).");
  }
  if (!first->runtime().state<AutogradModes>().records) fail("gradcheck: NoGrad is on");
  if (!(options.epsilon > 0))
    fail_fmt("gradcheck: epsilon must be above 0, not {}", options.epsilon);
  const Check check(function, inputs, options);
  bool is_any_used = false;
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input].requires_grad()) is_any_used |= check.compare(input);
  }
  if (is_any_used) return;
  fail(
      "gradcheck: the result depends on none of the inputs, so nothing was checked. The function "
      "gets copies: use its argument, and not a module's own parameter.");
}

}  // namespace coppice
