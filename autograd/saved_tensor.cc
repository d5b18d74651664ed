#include "autograd/saved_tensor.h"

#include <algorithm>
#include <utility>

#include "autograd/node.h"
#include "base/text.h"

namespace coppice {
namespace {

// A chain is recomputed, and destroyed, by recursion.
constexpr int kLongestChain = 8;

std::shared_ptr<Recompute> recompute_of(const Tensor& tensor, const std::vector<Variable>& inputs) {
  for (const Variable& input : inputs) {
    const std::shared_ptr<Node>& node = Node::of(input);
    std::shared_ptr<Recompute> recompute = node ? node->recompute.lock() : nullptr;
    if (recompute && recompute->gives(tensor)) return recompute;
  }
  return nullptr;
}

PackHook pack_as(const std::shared_ptr<Recompute>& recompute) {
  if (!recompute) return nullptr;
  return [recompute](const Tensor&) { return [recompute] { return recompute->result(); }; };
}

}  // namespace

SavedTensor::SavedTensor(const Tensor& tensor, const PackHook& pack) {
  if (!tensor.is_defined()) return;
  version_ = tensor.version();
  watch_ = tensor.watch_version();
  if (pack) {
    unpack_ = pack(tensor);
  } else {
    tensor_ = tensor;
  }
}

Tensor SavedTensor::unpack(const char* op) const {
  if (const auto version = watch_.lock(); version && *version != version_) {
    fail_fmt(
        "{}: a tensor that it saved for backward has since been changed in place. Call "
        "backward() first, or change a clone().",
        op);
  }
  return unpack_ ? unpack_() : tensor_;
}

Recompute::Recompute(const char* op, const Tensor& result, const std::vector<Tensor>& operands,
                     const std::vector<Variable>& inputs, Function function)
    : op_(op),
      watch_(result.watch_version()),
      version_(result.version()),
      shape_(result.shape()),
      strides_(result.strides()),
      function_(std::move(function)) {
  for (const Tensor& operand : operands) {
    std::shared_ptr<Recompute> earlier = recompute_of(operand, inputs);
    if (earlier && earlier->depth_ == kLongestChain) earlier = nullptr;
    if (earlier) depth_ = std::max(depth_, earlier->depth_ + 1);
    operands_.emplace_back(operand, pack_as(earlier));
  }
}

bool Recompute::gives(const Tensor& tensor) const {
  return tensor.is_defined() && tensor.watch_version().lock() == watch_.lock() &&
         tensor.version() == version_ && tensor.shape() == shape_ && tensor.strides() == strides_;
}

const Tensor& Recompute::result() {
  if (result_.is_defined()) return result_;
  std::vector<Tensor> operands;
  operands.reserve(operands_.size());
  for (const SavedTensor& operand : operands_) operands.push_back(operand.unpack(op_));
  result_ = function_(operands);
  operands_.clear();
  return result_;
}

PackHook pack_by_recomputing(const Tensor& tensor, const std::vector<Variable>& inputs) {
  return pack_as(recompute_of(tensor, inputs));
}

}  // namespace coppice
