#include "nn/parameter.h"

#include <optional>
#include <utility>

#include "autograd/modes.h"
#include "autograd/node.h"
#include "autograd/tracer.h"
#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/captured_step.h"

namespace coppice::nn {
namespace {

constexpr Layout kLayout = Layout::kChannelsLast;

void copy_live(const Tensor& mask, const Tensor& from, const Tensor& to) {
  from.runtime().launch(kernel::Select{.condition = mask, .a = from, .output = to});
}

}  // namespace

struct Parameter::State {
  std::pair<int64_t, int64_t> versions() const { return {value.version(), mask.version()}; }

  Shape shape;
  Initializer initializer;
  Prunable prunable;
  std::string name;
  Tensor value;
  Tensor mask;
  // The versions of those two when the pruned weights were last known to be zero.
  std::optional<std::pair<int64_t, int64_t>> applied_at;
  std::shared_ptr<Leaf> leaf;
  bool requires_grad = true;
  // If it is sharded:
  Range kept;
  std::function<Variable()> whole;
  std::shared_ptr<RankSum> ranks;
};

template <class Action>
void Parameter::before_each_replay(Action action) const {
  if (!state_->value.is_defined() || !state_->value.runtime().is_capturing()) return;
  CapturedStep::before_each_replay(state_->value.runtime(),
                                   [state = std::weak_ptr(state_), action] {
                                     if (const std::shared_ptr<State> alive = state.lock()) {
                                       action(Parameter(alive));
                                     }
                                   });
}

Parameter::Parameter(const Shape& shape, Initializer initializer, Prunable prunable)
    : state_(std::make_shared<State>(State{shape, initializer, prunable})) {}

const std::string& Parameter::name() const { return state_->name; }

const Shape& Parameter::shape() const { return state_->shape; }

bool Parameter::is_prunable() const { return state_->prunable == Prunable::kYes; }

Parameter::State& Parameter::initialized() const {
  if (!state_->leaf) {
    fail_fmt(
        "a parameter of shape {} has no values yet. Register it and its module with "
        "add_parameter() and add(), and call initialize() on the model.",
        shape());
  }
  return *state_;
}

const Tensor& Parameter::value() const { return initialized().value; }

Parameter::operator Variable() const {
  const auto& modes = value().runtime().state<AutogradModes>();
  Variable variable = is_sharded() ? state_->whole() : Node::attach(masked_value(), state_->leaf);
  // This asks even if it is not sharded, so that a captured step notices a change.
  if (modes.records && !requires_grad() && is_sharded()) variable = variable.detach();
  if (modes.tracer != nullptr) declare(*modes.tracer, variable.value());
  return variable;
}

void Parameter::declare(Tracer& tracer, const Tensor& tensor) const {
  tracer.declare(tensor, Graph::Value::Source::kParameter, name(), state_.get());
}

// Some kernels skip the pruned places and others do not, so a sum of their gradients means nothing
// there. Optimisers ignore those places, and so only a step that looks pays for zeroing them.
Tensor Parameter::grad() const {
  Leaf& leaf = *initialized().leaf;
  if (!leaf.has_grad || !mask().is_defined()) return leaf.grad();
  Runtime& runtime = leaf.buffer.runtime();
  // During backward, DDP may be summing it on another stream.
  if (leaf.pruned_grad == Leaf::PrunedGrad::kPartial &&
      !runtime.state<AutogradModes>().is_in_backward) {
    copy_live(mask(), leaf.buffer, leaf.buffer);
    if (!runtime.is_capturing()) leaf.pruned_grad = Leaf::PrunedGrad::kZero;
  }
  return leaf.buffer;
}

Tensor Parameter::unmasked_grad() const { return initialized().leaf->grad(); }

bool Parameter::has_grad() const { return initialized().leaf->has_grad; }

void Parameter::zero_grad() const { initialized().leaf->has_grad = false; }

void Parameter::set_requires_grad(bool is_required) const {
  if (state_->leaf) {
    value().runtime().forbid_in_capture("freezes or unfreezes a parameter");
    state_->leaf->requires_grad = is_required;
    if (!is_required) zero_grad();
  }
  state_->requires_grad = is_required;
}

bool Parameter::requires_grad() const {
  before_each_replay([was_required = state_->requires_grad](const Parameter& self) {
    if (self.state_->requires_grad == was_required) return;
    fail_fmt("CapturedStep::replay: {} has been {} since the step was captured. Capture it again.",
             self.name(), was_required ? "frozen" : "unfrozen");
  });
  return state_->requires_grad;
}

const Tensor& Parameter::mask() const {
  // A captured step that found no mask has recorded work that ignores one.
  if (!state_->mask.is_defined()) {
    before_each_replay([](const Parameter& self) {
      if (!self.state_->mask.is_defined()) return;
      fail_fmt(
          "CapturedStep::replay: {} had no mask when the step was captured, so a replay would "
          "train its pruned weights. Capture the step again, or call attach_masks() before "
          "capturing it.",
          self.name());
    });
  }
  return state_->mask;
}

void Parameter::set_mask(const Tensor& mask) const {
  const Tensor& weights = value();
  if (mask.shape() != weights.shape() || mask.dtype() != DType::kBool) {
    fail_fmt("set_mask: {} needs bool {}, not {} {}", name(), weights.shape(), mask.dtype(),
             mask.shape());
  }
  Runtime& runtime = weights.runtime();
  if (state_->mask.is_defined()) grad();  // Zeroes what backward skipped, while that is known.
  if (!state_->mask.is_defined()) {
    runtime.forbid_in_capture("gives a weight its first mask");
    state_->mask =
        Tensor::empty(runtime, weights.shape(), {DType::kBool, kLayout, Purpose::kMasks});
  }
  state_->mask.copy_from(mask);
  state_->leaf->mask = state_->mask;
  apply_mask();
}

Tensor Parameter::masked_value() const {
  const Tensor& weights = value();
  if (is_mask_applied()) {
    before_each_replay([](const Parameter& self) { self.apply_mask(); });
    return weights;
  }
  // A copy, so that whoever added noise, say, can take it off again.
  Tensor masked = Tensor::empty(weights.runtime(), weights.shape(), {weights.dtype(), kLayout});
  copy_live(state_->mask, weights, masked);
  return masked;
}

void Parameter::apply_mask() const {
  if (is_mask_applied()) return;
  zero_pruned(value());
  if (!value().runtime().is_capturing()) state_->applied_at = state_->versions();
}

void Parameter::note_masked_update() const {
  // Capturing does no work, so it zeroes nothing, and revives nothing either.
  const bool ends_applied = is_mask_applied() || !value().runtime().is_capturing();
  value().mark_changed();
  if (ends_applied && state_->mask.is_defined()) state_->applied_at = state_->versions();
}

bool Parameter::is_mask_applied() const {
  return !state_->mask.is_defined() || state_->applied_at == state_->versions();
}

void Parameter::set_dense_grad(bool is_wanted) const {
  initialized().leaf->wants_dense_grad = is_wanted;
}

bool Parameter::wants_dense_grad() const { return initialized().leaf->wants_dense_grad; }

void Parameter::zero_pruned(const Tensor& tensor) const {
  if (tensor.shape() != held_shape()) {
    fail_fmt("zero_pruned: {} is {}, not {}", name(), held_shape(), tensor.shape());
  }
  if (!mask().is_defined()) return;
  tensor.mark_changed();
  copy_live(mask(), tensor, tensor);
}

void Parameter::initialize(Runtime& runtime, std::string name, uint64_t seed, DType dtype) const {
  State& state = *state_;
  if (!state.leaf) {
    state.value = Tensor::empty(runtime, held_shape(), {dtype, kLayout, Purpose::kParameters});
    state.leaf = std::make_shared<Leaf>(held_shape(), dtype, kLayout);
    state.leaf->requires_grad = state.requires_grad;
  } else if (&value().runtime() != &runtime || value().dtype() != dtype) {
    fail_fmt("initialize: {} already has another runtime or dtype. Build a new model.", state.name);
  }
  state.name = std::move(name);
  const RandomKey key = RandomKey(seed).with("initialize").with(state.name);
  const Range range = held();
  state.value.flat().copy_from(
      Tensor::from(runtime, {range.size()}, state.initializer.draw(key, range.begin, range.end)));
  if (state.mask.is_defined()) set_mask(state.mask);
}

void Parameter::resize(const std::string& name, const Shape& shape) const {
  if (state_->leaf || is_sharded()) fail_fmt("resize: {} has values already", name);
  state_->shape = shape;
}

void Parameter::shard(Range kept, std::function<Variable()> whole,
                      std::shared_ptr<RankSum> ranks) const {
  if (is_sharded()) fail_fmt("shard: a parameter of shape {} is sharded already", shape());
  if (kept.begin < 0 || kept.size() < 0 || kept.end > shape().count() || !whole || !ranks) {
    fail_fmt("shard: shape {} cannot keep elements {} to {}", shape(), kept.begin, kept.end);
  }
  State& state = *state_;
  state.kept = kept;
  state.whole = std::move(whole);
  state.ranks = std::move(ranks);
  if (!state.leaf) return;
  const auto part_of = [&](const Tensor& tensor, Purpose purpose) {
    return tensor.flat().slice(0, kept.begin, kept.end).clone(purpose);
  };
  state.value = part_of(value(), Purpose::kParameters);
  if (state.mask.is_defined()) state.mask = part_of(state.mask, Purpose::kMasks);
  state.applied_at.reset();
  const bool wants_dense = wants_dense_grad();
  state.leaf = std::make_shared<Leaf>(held_shape(), state.value.dtype(), kLayout);
  state.leaf->mask = state.mask;
  state.leaf->wants_dense_grad = wants_dense;
  state.leaf->requires_grad = state.requires_grad;
}

bool Parameter::is_sharded() const { return state_->whole != nullptr; }

const std::shared_ptr<RankSum>& Parameter::ranks() const { return state_->ranks; }

Range Parameter::held() const { return is_sharded() ? state_->kept : Range{0, shape().count()}; }

Shape Parameter::held_shape() const { return is_sharded() ? Shape{held().size()} : shape(); }

void Parameter::bind_grad(const Tensor& slice) const {
  Leaf& leaf = *initialized().leaf;
  if (slice.is_defined() &&
      (slice.shape() != Shape{held().size()} || slice.dtype() != leaf.dtype)) {
    fail_fmt("bind_grad: {} is {} {}, which {} {} cannot hold", name(), leaf.dtype, held_shape(),
             slice.dtype(), slice.shape());
  }
  leaf.buffer = slice.is_defined() ? slice.unflatten(held_shape(), kLayout) : Tensor();
  zero_grad();
}

void Parameter::mark_grad_present() const {
  Leaf& leaf = *initialized().leaf;
  if (!leaf.buffer.is_defined()) fail_fmt("mark_grad_present: {} has no gradient buffer", name());
  if (!leaf.requires_grad) {
    fail_fmt(
        "{} is frozen on this rank, but another rank gave it a gradient. Call set_requires_grad() "
        "alike on every rank.",
        name());
  }
  leaf.note_gradient();
}

Hook Parameter::on_grad_ready(std::function<void()> hook) const {
  return initialized().leaf->accumulated_hooks.add(std::move(hook));
}

}  // namespace coppice::nn
