#include "autograd/variable.h"

#include "autograd/engine.h"
#include "autograd/node.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice {
namespace {

Leaf& leaf_of(const Variable& variable) {
  auto* leaf = dynamic_cast<Leaf*>(Node::of(variable).get());
  if (leaf == nullptr) fail("grad: only a leaf keeps its gradient. Use on_gradient() for others.");
  return *leaf;
}

}  // namespace

Variable Variable::leaf(Tensor value) {
  if (!is_floating(value.dtype())) fail_fmt("leaf: a {} tensor has no gradient", value.dtype());
  auto node = std::make_shared<Leaf>(value.shape(), value.dtype(), value.preferred_layout());
  return Node::attach(std::move(value), std::move(node));
}

bool Variable::requires_grad() const { return node_ != nullptr && node_->requires_grad; }

Tensor Variable::grad() const { return leaf_of(*this).grad(); }

void Variable::zero_grad() const { leaf_of(*this).has_grad = false; }

void Variable::backward(const Tensor& seed) const {
  if (!requires_grad()) {
    fail(
        "backward: this variable depends on no parameter or leaf, or only on frozen ones, or was "
        "computed under NoGrad");
  }
  if (!seed.is_defined() && value_.count() != 1) {
    fail_fmt("backward: shape {} has more than one element. Reduce it, or pass a seed.", shape());
  }
  run_backward(node_, seed.is_defined() ? seed : Tensor::full(runtime(), shape(), 1, {dtype()}));
}

Hook Variable::on_gradient(std::function<Tensor(const Tensor&)> hook) const {
  if (!requires_grad()) fail("on_gradient: this variable has no gradient");
  return node_->gradient_hooks.add(std::move(hook));
}

}  // namespace coppice
