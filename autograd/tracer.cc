#include "autograd/tracer.h"

#include <algorithm>

#include "base/error.h"

namespace coppice {

using Source = Graph::Value::Source;

Graph trace_graph(
    const std::function<std::vector<Variable>(const std::vector<Variable>&)>& function,
    const std::vector<Variable>& inputs) {
  const auto defined = std::ranges::find_if(inputs, &Variable::is_defined);
  if (defined == inputs.end()) fail("trace_graph: no input is a defined tensor");
  Tracer tracer(defined->runtime());
  for (const Variable& input : inputs) tracer.add_input(input.value());
  return tracer.finish(function(inputs));
}

Tracer::Tracer(Runtime& runtime, Observer observer)
    : ModeScope(runtime), modes_(runtime.state<AutogradModes>()), observer_(std::move(observer)) {
  if (modes_.tracer != nullptr) fail("trace_graph: another call of it is still running");
  runtime.state<AutogradModes>().tracer = this;
}

bool Tracer::Binding::has_view_of(const Tensor& tensor) const {
  return offset == tensor.offset() && shape == tensor.shape() && strides == tensor.strides();
}

// A result that views the very elements of an earlier value, as a reshape to the same shape does,
// stands for both from then on.
void Tracer::bind(const Tensor& tensor, Graph::Id value) {
  std::vector<Binding>& bindings = bindings_[tensor.watch_version()];
  const Binding binding{tensor.offset(), tensor.shape(), tensor.strides(), tensor.version(), value};
  const auto same =
      std::ranges::find_if(bindings, [&](const Binding& old) { return old.has_view_of(tensor); });
  (same == bindings.end() ? bindings.emplace_back() : *same) = binding;
}

Graph::Id Tracer::add(const Tensor& tensor, Graph::Value value) {
  value.shape = tensor.shape();
  value.dtype = tensor.dtype();
  bind(tensor, std::ssize(graph_.values));
  graph_.values.push_back(std::move(value));
  return std::ssize(graph_.values) - 1;
}

Graph::Id Tracer::find(const Tensor& tensor) {
  const std::vector<Binding>& bindings = bindings_[tensor.watch_version()];
  const auto same =
      std::ranges::find_if(bindings, [&](const Binding& old) { return old.has_view_of(tensor); });
  if (same != bindings.end() && same->version == tensor.version()) return same->value;
  if (bindings.empty()) return Graph::kNone;

  // Tensor's own methods are not ops. To call what they gave a constant would cut the graph in two.
  const bool is_view = same == bindings.end();
  const Graph::Id origin = (is_view ? bindings.front() : *same).value;
  if (is_view && graph_.values[origin].source == Source::kConstant) return Graph::kNone;
  return add_op(
      {.kind = OpKind::kUnknown, .name = is_view ? "view" : "change_in_place", .inputs = {origin}},
      tensor);
}

Graph::Id Tracer::find_or_add(const Tensor& tensor) {
  if (!tensor.is_defined()) return Graph::kNone;
  const Graph::Id found = find(tensor);
  return found != Graph::kNone ? found
                               : add(tensor, {.source = Source::kConstant, .constant = tensor});
}

void Tracer::add_input(const Tensor& tensor) {
  if (!tensor.is_defined()) return graph_.inputs.push_back(Graph::kNone);
  for (const Binding& binding : bindings_[tensor.watch_version()]) {
    if (!binding.has_view_of(tensor)) continue;
    fail(
        "trace_graph: two inputs are one tensor, so ops could not tell them apart. Pass a "
        "clone().");
  }
  graph_.inputs.push_back(add(tensor, {.source = Source::kInput}));
}

Graph::Id Tracer::add_number(const Operand& number) {
  graph_.values.push_back(
      {.source = Source::kNumber, .dtype = number.dtype, .number = number.number});
  return std::ssize(graph_.values) - 1;
}

void Tracer::declare(const Tensor& tensor, Source source, const std::string& name,
                     const void* owner) {
  if (const auto known = declared_.find(owner); known != declared_.end()) {
    return bind(tensor, known->second);
  }
  declared_[owner] = add(tensor, {.source = source, .name = name});
}

Graph::Id Tracer::add_op(Graph::Op op, const Tensor& result) {
  if (modes_.layer) op.module = *modes_.layer;
  op.output = add(result, {.source = Source::kResult, .producer = std::ssize(graph_.ops)});
  return graph_.ops.emplace_back(std::move(op)).output;
}

void Tracer::add_unknown_op(const char* name, const std::vector<Variable>& inputs,
                            const Tensor& result) {
  Graph::Op op{.kind = OpKind::kUnknown, .name = name};
  for (const Variable& input : inputs) op.inputs.push_back(find_or_add(input.value()));
  op.computed_as = find(result);
  add_op(std::move(op), result);
}

Graph Tracer::finish(const std::vector<Variable>& outputs) {
  for (const Variable& output : outputs) graph_.outputs.push_back(find_or_add(output.value()));
  return std::move(graph_);
}

void TracedOp::add_input(const Input& input) {
  Tracer& tracer = *modes_->tracer;
  if (tracer.observer_ && inputs_.empty()) observed_ = input.tensor;
  inputs_.push_back(input.number != nullptr ? tracer.add_number(*input.number)
                                            : tracer.find_or_add(input.tensor));
}

void TracedOp::finish(const Tensor& output, Attributes attributes) const {
  tracer_->add_op({.kind = kind_,
                   .name = to_string(kind_),
                   .inputs = inputs_,
                   .attributes = {attributes.begin(), attributes.end()}},
                  output);
  if (tracer_->observer_)
    tracer_->observer_(tracer_->graph_, tracer_->graph_.ops.back(), observed_);
}

}  // namespace coppice
