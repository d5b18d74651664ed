#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "autograd/saved_tensor.h"
#include "autograd/variable.h"

namespace coppice {

// How to get an op's result again, bit for bit, mostly from tensors that backward keeps anyway.
// Later ops that would save the result save this instead, and so it is freed during the forward
// pass.
class Remake {
 public:
  using Recipe = std::function<Tensor(const std::vector<Tensor>& ingredients)>;

  // An ingredient that is the value of one of the op's `inputs` may be remade in its turn.
  Remake(const char* op, const Tensor& result, const std::vector<Tensor>& ingredients,
         const std::vector<Variable>& inputs, Recipe recipe);

  // Whether `tensor` is the result, unchanged.
  bool gives(const Tensor& tensor) const;
  // Computes it at the first call, and keeps it from then on.
  const Tensor& result();

 private:
  const char* op_;
  std::weak_ptr<const int64_t> watch_;
  int64_t version_;
  Shape shape_;
  Strides strides_;
  int depth_ = 1;  // Of the longest chain of remakes that ends in this one.
  std::vector<SavedTensor> ingredients_;
  Recipe recipe_;
  Tensor result_;
};

// Null unless `tensor` is the value of one of the inputs, and that can be remade.
PackHook pack_by_remaking(const Tensor& tensor, const std::vector<Variable>& inputs);

}  // namespace coppice
