#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "autograd/graph.h"
#include "nn/parameter.h"
#include "tensor/named_tensors.h"

namespace coppice {
class Generator;
class Tracer;
}  // namespace coppice

namespace coppice::nn {

// State that is saved with a model but not trained, such as running statistics. Like a Parameter it
// is a handle, and has no memory until Module::initialize().
class Buffer {
 public:
  const Tensor& value() const;

 private:
  friend class Module;
  std::shared_ptr<Tensor> value_ = std::make_shared<Tensor>();
};

using Shapes = std::map<std::string, Shape>;

// A layer or a model: a tree of named children, parameters and buffers. A constructor only declares
// them; initialize() on the root gives them memory and values.
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  // A module with other inputs or outputs declares methods of its own instead.
  virtual Variable forward(const Variable& input);
  // forward(), with activation checkpointing and sharding around it, and under this module's name
  // in errors, graphs and timelines. Call modules this way.
  Variable operator()(const Variable& input);

  // Whether this is one of the repeated stages that a model is made of: see blocks_of().
  virtual bool is_block() const { return false; }
  // Makes operator() keep only its input for backward: see checkpoint().
  void checkpoint_activations(bool enabled = true) { is_checkpointed_ = enabled; }

  // `seed` decides the first values, and the numbers of random ops such as dropout.
  // Calling it again draws new values in place. `dtype` is fp32, or fp64 for checks.
  void initialize(Runtime& runtime, uint64_t seed, DType dtype = DType::kFloat32);

  // Those of state_dict(), even before initialize().
  Shapes shapes() const;
  // Before initialize(), gives the named parameters and buffers other sizes. The layers follow
  // their parameters, so a model that has lost channels needs only its state dict's shapes.
  void resize(const Shapes& shapes);

  // In order of declaration, children included. A shared parameter appears once.
  std::vector<Parameter> parameters() const;
  // A shared parameter appears under each of its names.
  std::map<std::string, Parameter> named_parameters() const;
  NamedTensors buffers() const;
  // Parameters and buffers under PyTorch's names. The tensors are the live ones, not copies.
  NamedTensors state_dict() const;
  // Copies values in, converting the dtype. If a name or shape differs, it changes nothing and
  // throws an InputError that starts with `source`. The tensors are whole, even if the model is
  // sharded.
  void load_state_dict(const NamedTensors& state, const std::string& source = "state dict");

  // The live counters of dropout's random numbers. To resume with the same bits, save this tensor
  // between steps, and copy into it. Under DDP or FSDP it is then the same on all ranks.
  const Tensor& random_state() const;

  // Zeroes the pruned weights again, after their values or masks were changed in place.
  void apply_masks() const;

  // Freezes or unfreezes every parameter within it: see Parameter::set_requires_grad(). As in
  // PyTorch, a frozen batch norm still updates its statistics, until eval().
  void set_requires_grad(bool is_required) const;

  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const { return training_; }

  // The outermost modules within this one that `matches`, in order of declaration.
  std::vector<Module*> find_modules(const std::function<bool(const Module&)>& matches) const;
  // Calls `visitor` for this module and all within it, each with the prefix of its names.
  void visit(const std::string& prefix,
             const std::function<void(const std::string&, const Module&)>& visitor) const;

  // For FSDP: operator() calls `wrapper`, which calls `inner`, for as long as the hook lives.
  using Forward = std::function<Variable(const Variable&)>;
  using Wrapper = std::function<Variable(const Variable& input, const Forward& inner)>;
  [[nodiscard]] Hook wrap(Wrapper wrapper);
  // For FSDP and DDP: shared by all the modules of a model. Null until initialize().
  const std::shared_ptr<Generator>& generator() const { return generator_; }

 protected:
  // Builds a child that this module owns.
  template <class Child, class... Arguments>
  Child& add(std::string name, Arguments&&... arguments) {
    auto child = std::make_unique<Child>(std::forward<Arguments>(arguments)...);
    Child& added = *child;
    add_child(std::move(name), std::move(child));
    return added;
  }
  Module& add_child(std::string name, std::unique_ptr<Module> child);
  Parameter add_parameter(std::string name, Parameter parameter);
  // A floating buffer takes the dtype given to initialize().
  Buffer add_buffer(std::string name, const Shape& shape, double value,
                    DType dtype = DType::kFloat32);

  // Returns run(), under this module's name in errors, graphs and timelines. operator() does that
  // by itself, so this is for a module that takes other inputs.
  Variable as_layer(const std::function<Variable()>& run) const;

  // The prefix of this module's names, such as "layer1.0.". An Error until it is initialised.
  const std::string& path() const;

 private:
  struct BufferEntry {
    std::string name;
    Buffer buffer;
    Shape shape;
    double initial_value;
    DType dtype;
  };

  void claim(const std::string& name);
  void resize_within(const std::string& prefix, const Shapes& shapes);
  void declare_state(Tracer& tracer) const;
  void join_model(const std::string& prefix, const std::shared_ptr<Generator>& generator);

  std::vector<std::string> names_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  std::vector<std::pair<std::string, Parameter>> parameters_;
  std::vector<BufferEntry> buffers_;
  std::optional<std::string> path_;
  std::shared_ptr<const std::string> layer_name_;  // The path without its dot. Null for the root.
  std::shared_ptr<Generator> generator_;
  std::weak_ptr<Wrapper> wrapper_;
  std::shared_ptr<Module> self_{this, [](Module*) {}};  // Owns nothing: the tape may outlive this.
  bool is_checkpointed_ = false;
  bool training_ = true;
};

// The graph of model(input): see coppice::trace_graph(). The model really runs, so in training mode
// its norms update their statistics. Trace it before FSDP shards it.
Graph trace_graph(Module& model, const Variable& input);

// As Module::load_state_dict(), with one tensor in memory at a time. Where there is no get(), the
// model keeps its values.
void load_weights(const Module& model, const LazyTensors& stored, const std::string& source);

}  // namespace coppice::nn
