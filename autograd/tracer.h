#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "autograd/arguments.h"
#include "autograd/graph.h"
#include "autograd/modes.h"

namespace coppice {

// Builds the graph during trace_graph(). It knows a value by the memory that its tensor views. So
// it needs no tape, sees through detach() and value(), and keeps no activation alive.
class Tracer : ModeScope {
 public:
  // Sees each op as it ends, with its first input. The ops that it calls are not traced.
  using Observer = std::function<void(const Graph&, const Graph::Op&, const Tensor& input)>;

  explicit Tracer(Runtime& runtime, Observer observer = {});

  // The value that `tensor` is. One that is new to the graph becomes a constant.
  Graph::Id find_or_add(const Tensor& tensor);
  void add_input(const Tensor& tensor);
  Graph::Id add_number(const Operand& number);
  // Says that `tensor` is a parameter or a buffer. `owner` tells which: names are unique only
  // within one model, and a parameter may come as a masked copy.
  void declare(const Tensor& tensor, Graph::Value::Source source, const std::string& name,
               const void* owner);

  // Fills in the op's module and output, and returns the output.
  Graph::Id add_op(Graph::Op op, const Tensor& result);
  // For a record_op() that is not part of one of our ops.
  void add_unknown_op(const char* name, const std::vector<Variable>& inputs, const Tensor& result);

  Graph finish(const std::vector<Variable>& outputs);

 private:
  friend class TracedOp;

  // One view of a block of memory, as it was at one time.
  struct Binding {
    bool has_view_of(const Tensor& tensor) const;

    int64_t offset;
    Shape shape;
    Strides strides;
    int64_t version;
    Graph::Id value;
  };

  Graph::Id find(const Tensor& tensor);
  Graph::Id add(const Tensor& tensor, Graph::Value value);
  void bind(const Tensor& tensor, Graph::Id value);

  const AutogradModes& modes_;
  Observer observer_;
  Graph graph_;
  std::map<std::weak_ptr<const int64_t>, std::vector<Binding>, std::owner_less<>> bindings_;
  std::map<const void*, Graph::Id> declared_;
};

// Enters one call of an op in the graph, and hides the ops that it is made of. With no tracer on,
// it only checks that there is none. Every op of ops.h has this form:
//
//   const TracedOp traced(OpKind::kLayerNorm, {x, weight, bias});
//   ...
//   return traced.result(record_op(...), {{"epsilon", epsilon}});
class TracedOp {
 public:
  struct Input {
    Input(const Tensor& value) : tensor(value) {}
    Input(const Variable& value) : tensor(value.value()) {}
    Input(const Operand& value)
        : tensor(value.variable.value()), number(value.is_number ? &value : nullptr) {}

    const Tensor& tensor;
    const Operand* number = nullptr;
  };
  using Attributes = std::initializer_list<std::pair<const char*, Graph::Attribute>>;

  TracedOp(OpKind kind, std::initializer_list<Input> inputs) : kind_(kind) { begin(inputs); }
  TracedOp(OpKind kind, const std::vector<Variable>& inputs) : kind_(kind) { begin(inputs); }
  // For an op that has no inputs.
  TracedOp(OpKind kind, Runtime& runtime)
      : kind_(kind),
        modes_(&runtime.state<AutogradModes>()),
        tracer_(std::exchange(modes_->tracer, nullptr)) {}
  TracedOp(const TracedOp&) = delete;
  TracedOp& operator=(const TracedOp&) = delete;
  ~TracedOp() {
    if (tracer_ != nullptr) modes_->tracer = tracer_;
  }

  Variable result(Variable output, Attributes attributes = {}) const {
    if (tracer_ != nullptr) finish(output.value(), attributes);
    return output;
  }

 private:
  template <class Inputs>
  void begin(const Inputs& inputs) {
    for (const Input input : inputs) {
      if (modes_ == nullptr && input.tensor.is_defined()) {
        modes_ = &input.tensor.runtime().state<AutogradModes>();
      }
    }
    if (modes_ == nullptr || modes_->tracer == nullptr) return;
    for (const Input input : inputs) add_input(input);
    tracer_ = std::exchange(modes_->tracer, nullptr);
  }
  void add_input(const Input& input);
  void finish(const Tensor& output, Attributes attributes) const;

  OpKind kind_;
  AutogradModes* modes_ = nullptr;
  Tracer* tracer_ = nullptr;
  std::vector<Graph::Id> inputs_;
  Tensor observed_;
};

}  // namespace coppice
