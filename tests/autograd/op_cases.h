#pragma once

#include <string>
#include <vector>

#include "autograd/variable.h"

namespace coppice::test {

// In a shape, stands for the batch size: 3, and 0 in the test of empty tensors.
inline constexpr int64_t kBatch = -1;

struct OpInput {
  enum class Kind { kDifferentiable, kConstant, kIndices };

  OpInput(std::initializer_list<int64_t> sizes) : shape(sizes) {}
  OpInput(const Shape& sizes, Kind input_kind = Kind::kDifferentiable, int64_t index_bound = 0)
      : shape(sizes), kind(input_kind), bound(index_bound) {}

  Shape shape;
  Kind kind = Kind::kDifferentiable;
  int64_t bound = 0;
};

// One use of an op. Floating inputs lie in [-1, 1).
struct OpCase {
  std::string name;
  std::vector<OpInput> inputs;
  Variable (*run)(const std::vector<Variable>&);
  // If so, tests/fixtures/make_op_fixtures.py has a case of the same name.
  bool has_pytorch_result = true;
};

std::vector<OpCase> op_cases();

}  // namespace coppice::test
