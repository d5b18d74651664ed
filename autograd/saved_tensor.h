#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "autograd/modes.h"
#include "autograd/variable.h"

namespace coppice {

// A tensor that backward will need. It passes through the hook, if there is one.
class SavedTensor {
 public:
  SavedTensor(const Tensor& tensor, const PackHook& pack);

  // Throws if the tensor has been changed in place since it was saved.
  Tensor unpack(const char* op) const;

 private:
  Tensor tensor_;
  std::function<Tensor()> unpack_;
  std::weak_ptr<const int64_t> watch_;
  int64_t version_ = 0;
};

// Computes an op's result again in backward, bit for bit, mostly from tensors that backward keeps
// anyway. Later ops that would save the result save this instead, so the result can be freed during
// the forward pass.
class Recompute {
 public:
  using Function = std::function<Tensor(const std::vector<Tensor>& operands)>;

  // An operand that is the value of one of the op's `inputs` may itself be recomputed.
  Recompute(const char* op, const Tensor& result, const std::vector<Tensor>& operands,
            const std::vector<Variable>& inputs, Function function);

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
  int depth_ = 1;  // The length of the longest chain that ends here.
  std::vector<SavedTensor> operands_;
  Function function_;
  Tensor result_;
};

// Null unless `tensor` is the value of one of the inputs, and that can be recomputed.
PackHook pack_by_recomputing(const Tensor& tensor, const std::vector<Variable>& inputs);

}  // namespace coppice
