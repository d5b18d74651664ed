#include "nn/module.h"

#include <algorithm>
#include <optional>

#include "autograd/checkpoint.h"
#include "autograd/generator.h"
#include "autograd/layer_scope.h"
#include "autograd/rounded_weights.h"
#include "autograd/tracer.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

// True the first time that it meets a parameter.
bool note_first_sight(std::vector<Parameter>& seen, const Parameter& parameter) {
  if (std::ranges::find(seen, parameter) != seen.end()) return false;
  seen.push_back(parameter);
  return true;
}

// Random ops draw from `generator` while this lives. A null one changes nothing.
class GeneratorScope {
 public:
  explicit GeneratorScope(const std::shared_ptr<Generator>& generator) {
    if (!generator) return;
    random_ = &generator->state().runtime().state<RandomState>();
    outer_ = random_->use(generator);
  }
  GeneratorScope(const GeneratorScope&) = delete;
  GeneratorScope& operator=(const GeneratorScope&) = delete;
  ~GeneratorScope() {
    if (random_ != nullptr) random_->use(outer_);
  }

 private:
  RandomState* random_ = nullptr;
  std::weak_ptr<Generator> outer_;
};

std::string first_few(std::vector<std::string> items) {
  constexpr size_t kMostListed = 3;
  if (const size_t count = items.size(); count > kMostListed) {
    items.resize(kMostListed);
    items.push_back(fmt::format("and {} more", count - kMostListed));
  }
  return join(items, "; ");
}

void require_fit(const Module& model, const LazyTensors& stored, const std::string& source) {
  const LazyTensors own = present_values(model);
  std::vector<std::string> resized;
  std::vector<std::string> missing;
  std::vector<std::string> foreign;
  std::string wrapper;
  for (const auto& [name, tensor] : own) {
    const auto given = stored.find(name);
    if (given == stored.end()) {
      missing.push_back(name + " is missing");
    } else if (given->second.shape != tensor.shape) {
      resized.push_back(
          fmt::format("{} is {} where the model has {}", name, given->second.shape, tensor.shape));
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (own.contains(name)) continue;
    foreign.push_back(name + " is not in the model");
    const std::string prefix = name.substr(0, name.find('.') + 1);
    const auto is_wrapped = [&](const auto& entry) {
      return stored.contains(prefix + entry.first) || stored.contains(entry.first);
    };
    if (foreign.size() == 1 && !missing.empty() && std::ranges::all_of(own, is_wrapped)) {
      wrapper = prefix;
    }
  }
  std::vector<std::string> found;
  for (const auto* kind : {&resized, &missing, &foreign}) {
    if (!kind->empty()) found.push_back(first_few(*kind));
  }
  if (found.empty()) return;
  std::string advice = "Choose the model that it was saved from, or rename its tensors";
  if (!wrapper.empty()) {
    advice = fmt::format("Save it again without '{}' before the names", wrapper);
  } else if (missing.empty() && foreign.empty()) {
    advice = "Use the model's variant, the image size and the channels that it was made for";
  } else if (foreign.empty()) {
    advice = "Choose the model that it was saved from, or save that one whole";
  }
  refuse_fmt("{}: does not fit the model: {}. {}.", source, join(found, "; "), advice);
}

}  // namespace

const Tensor& Buffer::value() const {
  if (!value_->is_defined()) fail("a buffer has no values yet. Call initialize() on the model.");
  return *value_;
}

Variable Module::forward(const Variable&) {
  fail("this module does not define forward(const Variable&)");
}

Variable Module::operator()(const Variable& input) {
  const auto inner = [this](const Variable& x) {
    if (!is_checkpointed_) return forward(x);
    const auto run = [self = std::weak_ptr(self_)](const std::vector<Variable>& inputs) {
      const std::shared_ptr<Module> module = self.lock();
      if (!module) {
        fail(
            "backward: a module with checkpointed activations must run again, but has been "
            "destroyed. Keep it until backward() is done.");
      }
      return module->forward(inputs[0]);
    };
    return checkpoint(run, {x});
  };
  const GeneratorScope scope(generator_);
  const std::shared_ptr<Wrapper> wrapper = wrapper_.lock();
  return as_layer([&] { return wrapper ? (*wrapper)(input, inner) : inner(input); });
}

Variable Module::as_layer(const std::function<Variable()>& run) const {
  if (!generator_) return run();  // It has no name until it is initialised.
  Runtime& runtime = generator_->state().runtime();
  if (Tracer* tracer = runtime.state<AutogradModes>().tracer) declare_state(*tracer);
  std::optional<RoundedWeights> rounded;
  if (RoundedWeights::are_wanted(runtime)) {
    std::vector<Tensor> weights;
    visit("", [&](const std::string&, const Module& module) {
      if (!module.generator_) return;  // It was added after initialize().
      for (const auto& [name, parameter] : module.parameters_) {
        if (parameter.is_prunable() && !parameter.is_sharded())
          weights.push_back(parameter.value());
      }
    });
    rounded.emplace(runtime, weights);
  }
  return LayerScope(runtime, layer_name_).run(run);
}

// Ops get buffers, and sometimes parameters, as bare tensors, which have no names.
void Module::declare_state(Tracer& tracer) const {
  visit(path(), [&](const std::string& prefix, const Module& module) {
    if (!module.generator_) return;  // It was added after initialize().
    for (const auto& [name, parameter] : module.parameters_) {
      if (!parameter.is_sharded()) parameter.declare(tracer, parameter.value());
    }
    for (const BufferEntry& entry : module.buffers_) {
      const Tensor& value = entry.buffer.value();
      tracer.declare(value, Graph::Value::Source::kBuffer, prefix + entry.name, &value);
    }
  });
}

Hook Module::wrap(Wrapper wrapper) {
  if (!wrapper_.expired()) fail("wrap: this module is wrapped already");
  auto hook = std::make_shared<Wrapper>(std::move(wrapper));
  wrapper_ = hook;
  return hook;
}

std::vector<Module*> Module::find_modules(const std::function<bool(const Module&)>& matches) const {
  std::vector<Module*> found;
  for (const auto& [name, child] : children_) {
    const std::vector<Module*> more =
        matches(*child) ? std::vector{child.get()} : child->find_modules(matches);
    found.insert(found.end(), more.begin(), more.end());
  }
  return found;
}

void Module::initialize(Runtime& runtime, uint64_t seed, DType dtype) {
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    fail_fmt("initialize: parameters are fp32 or fp64, not {}. For bf16, use Autocast.", dtype);
  }
  // Seeded in place if there is one, so that captured steps stay valid.
  const bool has_own = generator_ && &generator_->state().runtime() == &runtime;
  const auto generator = has_own ? generator_ : std::make_shared<Generator>(runtime);
  generator->seed(seed);
  join_model("", generator);
  // A second model, made for evaluation say, must not restart the numbers of the first.
  if (auto& random = runtime.state<RandomState>(); !random.has_generator()) random.use(generator);

  std::vector<Parameter> seen;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const auto& [name, parameter] : module.parameters_) {
      if (!note_first_sight(seen, parameter)) continue;
      parameter.initialize(runtime, prefix + name, seed, dtype);
    }
    for (const BufferEntry& entry : module.buffers_) {
      Tensor& value = *entry.buffer.value_;
      if (!value.is_defined()) {
        value = Tensor::empty(runtime, entry.shape,
                              {.dtype = is_floating(entry.dtype) ? dtype : entry.dtype,
                               .purpose = Purpose::kParameters});
      }
      value.fill(entry.initial_value);
    }
  });
}

Shapes Module::shapes() const {
  Shapes all;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const auto& [name, parameter] : module.parameters_) all[prefix + name] = parameter.shape();
    for (const BufferEntry& entry : module.buffers_) all[prefix + entry.name] = entry.shape;
  });
  return all;
}

void Module::resize(const Shapes& shapes) {
  if (generator_) fail("resize: the model has values already. Call it before initialize().");
  const Shapes own = this->shapes();
  for (const auto& [name, shape] : shapes) {
    if (own.contains(name) && own.at(name).rank() == shape.rank()) continue;
    refuse_fmt("resize: the model has no {} with {} axes.", name, shape.rank());
  }
  resize_within("", shapes);
}

void Module::resize_within(const std::string& prefix, const Shapes& shapes) {
  for (const auto& [name, parameter] : parameters_) {
    if (shapes.contains(prefix + name)) parameter.resize(prefix + name, shapes.at(prefix + name));
  }
  for (BufferEntry& entry : buffers_) {
    if (shapes.contains(prefix + entry.name)) entry.shape = shapes.at(prefix + entry.name);
  }
  for (const auto& [name, child] : children_) child->resize_within(prefix + name + '.', shapes);
}

std::vector<Parameter> Module::parameters() const {
  std::vector<Parameter> all;
  visit("", [&](const std::string&, const Module& module) {
    for (const auto& [name, parameter] : module.parameters_) note_first_sight(all, parameter);
  });
  return all;
}

NamedTensors Module::buffers() const {
  NamedTensors all;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const BufferEntry& entry : module.buffers_)
      all[prefix + entry.name] = entry.buffer.value();
  });
  return all;
}

std::map<std::string, Parameter> Module::named_parameters() const {
  std::map<std::string, Parameter> all;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const auto& [name, parameter] : module.parameters_) all.emplace(prefix + name, parameter);
  });
  return all;
}

NamedTensors Module::state_dict() const {
  NamedTensors state = buffers();
  for (const auto& [name, parameter] : named_parameters()) {
    parameter.apply_mask();  // What is saved must be what the model computes with.
    state[name] = parameter.value();
  }
  return state;
}

const Tensor& Module::random_state() const {
  if (!generator_) fail("random_state: there is none yet. Call initialize() on the model.");
  return generator_->state();
}

void Module::load_state_dict(const NamedTensors& state, const std::string& source) {
  load_weights(*this, lazily(state), source);
}

void Module::apply_masks() const {
  for (const Parameter& parameter : parameters()) {
    if (parameter.mask().is_defined()) parameter.set_mask(parameter.mask());
  }
}

void Module::set_requires_grad(bool is_required) const {
  for (const Parameter& parameter : parameters()) parameter.set_requires_grad(is_required);
}

void Module::train(bool training) {
  training_ = training;
  for (const auto& [name, child] : children_) child->train(training);
}

Module& Module::add_child(std::string name, std::unique_ptr<Module> child) {
  if (!child) fail_fmt("add_child: '{}' is null", name);
  claim(name);
  return *children_.emplace_back(std::move(name), std::move(child)).second;
}

Parameter Module::add_parameter(std::string name, Parameter parameter) {
  claim(name);
  return parameters_.emplace_back(std::move(name), std::move(parameter)).second;
}

Buffer Module::add_buffer(std::string name, const Shape& shape, double value, DType dtype) {
  claim(name);
  buffers_.push_back({std::move(name), Buffer(), shape, value, dtype});
  return buffers_.back().buffer;
}

const std::string& Module::path() const {
  if (!path_) {
    fail(
        "a layer is not part of an initialised model, so eval() would not reach it. Register it "
        "with add(), and call initialize() on the model.");
  }
  return *path_;
}

void Module::claim(const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos) {
    fail_fmt("Module: '{}' cannot be a name: it must not be empty or hold a dot", name);
  }
  if (std::ranges::find(names_, name) != names_.end()) {
    fail_fmt("Module: '{}' is added twice", name);
  }
  names_.push_back(name);
}

void Module::visit(const std::string& prefix,
                   const std::function<void(const std::string&, const Module&)>& visitor) const {
  visitor(prefix, *this);
  for (const auto& [name, child] : children_) child->visit(prefix + name + '.', visitor);
}

void Module::join_model(const std::string& prefix, const std::shared_ptr<Generator>& generator) {
  path_ = prefix;
  layer_name_ =
      prefix.empty() ? nullptr : std::make_shared<std::string>(prefix, 0, prefix.size() - 1);
  generator_ = generator;
  for (const auto& [name, child] : children_) child->join_model(prefix + name + '.', generator);
}

Graph trace_graph(Module& model, const Variable& input) {
  return coppice::trace_graph(
      [&](const std::vector<Variable>& inputs) { return std::vector{model(inputs[0])}; }, {input});
}

void load_weights(const Module& model, const LazyTensors& stored, const std::string& source) {
  require_fit(model, stored, source);
  for (const auto& [name, buffer] : model.buffers()) {
    if (const auto& get = stored.at(name).get) buffer.copy_from(get());
  }
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (const auto& get = stored.at(name).get) {
      parameter.value().copy_from(held_part(parameter, get()));
    }
  }
  model.apply_masks();
}

}  // namespace coppice::nn
