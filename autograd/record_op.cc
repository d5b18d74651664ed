#include "autograd/record_op.h"

#include <algorithm>
#include <utility>

#include "autograd/modes.h"
#include "autograd/node.h"
#include "autograd/saved_tensor.h"
#include "autograd/tracer.h"
#include "base/text.h"

namespace coppice {

class OpNode final : public Node {
 public:
  OpNode(const char* op_name, const Tensor& result, std::vector<SavedTensor> saved,
         std::function<void(Backward&)> formula)
      : Node(op_name, result.shape(), result.dtype()),
        saved_(std::move(saved)),
        formula_(std::move(formula)) {}

  std::vector<Tensor> backward(Tensor grad) override {
    if (!formula_) {
      fail_fmt(
          "{}: backward has already passed here and freed what was saved. Run the forward pass "
          "again, or add the losses and call backward() once.",
          name);
    }
    const auto formula = std::exchange(formula_, nullptr);
    std::vector<Tensor> saved;
    for (const SavedTensor& entry : std::exchange(saved_, {})) saved.push_back(entry.unpack(name));
    Backward pass(*this, std::move(grad), std::move(saved));
    formula(pass);
    return std::move(pass.input_grads_);
  }

 private:
  std::vector<SavedTensor> saved_;
  std::function<void(Backward&)> formula_;
};

Backward::Backward(const Node& node, Tensor grad, std::vector<Tensor> saved)
    : node_(node),
      grad_(std::move(grad)),
      saved_(std::move(saved)),
      input_grads_(node.inputs.size()) {}

const Tensor& Backward::saved(size_t index) const {
  if (index >= saved_.size()) fail_fmt("{}: it saved no tensor number {}", node_.name, index);
  return saved_[index];
}

bool Backward::needs(size_t input) const {
  if (input >= node_.inputs.size()) fail_fmt("{}: it has no input number {}", node_.name, input);
  return node_.inputs[input] != nullptr;
}

void Backward::set(size_t input, const Variable& grad) {
  if (needs(input)) input_grads_[input] = grad.value();
}

Variable record_op(const char* name, Tensor result, const std::vector<Variable>& inputs,
                   const std::vector<Tensor>& saved, std::function<void(Backward&)> backward) {
  Runtime& runtime = result.runtime();
  const auto& modes = runtime.state<AutogradModes>();
  if (modes.tracer != nullptr) modes.tracer->add_unknown_op(name, inputs, result);
  if (!modes.records || !is_floating(result.dtype()) ||
      std::ranges::none_of(inputs, &Variable::requires_grad)) {
    return result;
  }
  std::vector<SavedTensor> packed;
  packed.reserve(saved.size());
  for (const Tensor& tensor : saved) {
    packed.emplace_back(tensor, modes.pack ? modes.pack : pack_by_recomputing(tensor, inputs));
  }
  auto node = std::make_shared<OpNode>(name, result, std::move(packed), std::move(backward));
  node->layer = modes.layer;
  for (const Variable& input : inputs) {
    node->inputs.push_back(input.requires_grad() ? Node::of(input) : nullptr);
  }
  return Node::attach(std::move(result), std::move(node));
}

}  // namespace coppice
