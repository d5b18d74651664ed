#pragma once

#include <functional>
#include <vector>

#include "autograd/variable.h"

namespace coppice {

// The defaults are PyTorch's.
struct GradcheckOptions {
  double epsilon = 1e-6;  // The step of the central differences.
  double absolute_tolerance = 1e-5;
  double relative_tolerance = 1e-3;
};

// As torch.autograd.gradcheck: compares what backward gives with finite differences, for each
// element of the result and of each input that requires a gradient. If they differ, it throws an
// Error that names the input and both elements.
//
//   gradcheck([](const std::vector<Variable>& x) { return square(x[0]); }, {Variable::leaf(t)});
//
// It works on fp64 copies of the floating inputs, and calls `function` once or twice for each
// element. So keep the inputs small, and away from kinks such as ReLU's at 0.
void gradcheck(const std::function<Variable(const std::vector<Variable>&)>& function,
               const std::vector<Variable>& inputs, const GradcheckOptions& options = {});

}  // namespace coppice
