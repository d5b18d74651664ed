#include "nn/parameter.h"

#include <utility>

#include "autograd/leaf.h"
#include "base/error.h"

namespace coppice::nn {
namespace {

constexpr Layout kLayout = Layout::kChannelsLast;

}  // namespace

struct Parameter::State {
  Shape shape;
  Initializer initializer;
  Prunable prunable;
  std::string name;
  Tensor value;
  Tensor mask;
  std::shared_ptr<Leaf> leaf;
  // If it is sharded:
  Range kept;
  std::function<Variable()> whole;
  std::shared_ptr<RankSum> ranks;
};

Parameter::Parameter(const Shape& shape, Initializer initializer, Prunable prunable)
    : state_(std::make_shared<State>(State{shape, initializer, prunable})) {}

const std::string& Parameter::name() const { return state_->name; }

const Shape& Parameter::shape() const { return state_->shape; }

bool Parameter::is_prunable() const { return state_->prunable == Prunable::kYes; }

Parameter::State& Parameter::initialized() const {
  if (!state_->leaf) {
    fail("a parameter of shape ", shape(), " has no values yet. Register it and its module with ",
         "add_parameter() and add(), and call initialize() on the model.");
  }
  return *state_;
}

const Tensor& Parameter::value() const {
  if (!initialized().value.is_defined()) fail(name(), ": its value is released");
  return state_->value;
}

Parameter::operator Variable() const {
  return is_sharded() ? state_->whole() : Variable(value(), initialized().leaf);
}

Tensor Parameter::grad() const { return initialized().leaf->grad(); }

void Parameter::zero_grad() const { initialized().leaf->has_grad = false; }

const Tensor& Parameter::mask() const { return state_->mask; }

void Parameter::set_mask(const Tensor& mask) const {
  const Tensor& weights = value();
  if (mask.shape() != weights.shape() || mask.dtype() != DType::kBool) {
    fail("set_mask: ", name(), " needs bool ", weights.shape(), ", not ", mask.dtype(), ' ',
         mask.shape());
  }
  Runtime& runtime = weights.runtime();
  if (!state_->mask.is_defined()) {
    state_->mask =
        Tensor::empty(runtime, weights.shape(), {DType::kBool, kLayout, Purpose::kMasks});
  }
  state_->mask.copy_from(mask);
  state_->leaf->mask = state_->mask;
  zero_pruned(weights);
}

void Parameter::set_dense_grad(bool is_wanted) const {
  initialized().leaf->wants_dense_grad = is_wanted;
}

bool Parameter::wants_dense_grad() const { return initialized().leaf->wants_dense_grad; }

void Parameter::zero_pruned(const Tensor& tensor) const {
  if (tensor.shape() != held_shape()) {
    fail("zero_pruned: ", name(), " is ", held_shape(), ", not ", tensor.shape());
  }
  if (!mask().is_defined()) return;
  const Tensor zero = Tensor::zeros(tensor.runtime(), {}, {tensor.dtype()}).expand(tensor.shape());
  tensor.runtime().launch(
      kernel::Select{.condition = mask(), .a = tensor, .b = zero, .output = tensor});
  tensor.mark_changed();
}

void Parameter::initialize(Runtime& runtime, std::string name, uint64_t seed, DType dtype) const {
  State& state = *state_;
  if (!state.leaf) {
    state.value = Tensor::empty(runtime, held_shape(), {dtype, kLayout, Purpose::kParameters});
    state.leaf = std::make_shared<Leaf>(held_shape(), dtype, kLayout);
  } else if (&value().runtime() != &runtime || value().dtype() != dtype) {
    fail("initialize: ", state.name, " already has another runtime or dtype. Build a new model.");
  }
  state.name = std::move(name);
  const RandomKey key = RandomKey(seed).with("initialize").with(state.name);
  const Range range = held();
  state.value.flat().copy_from(
      Tensor::from(runtime, {range.size()}, state.initializer.draw(key, range.begin, range.end)));
  if (state.mask.is_defined()) set_mask(state.mask);
}

void Parameter::shard(Range kept, std::function<Variable()> whole,
                      std::shared_ptr<RankSum> ranks) const {
  if (is_sharded()) fail("shard: a parameter of shape ", shape(), " is sharded already");
  if (kept.begin < 0 || kept.size() < 0 || kept.end > shape().count() || !whole || !ranks) {
    fail("shard: shape ", shape(), " cannot keep elements ", kept.begin, " to ", kept.end);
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
  state.leaf = std::make_shared<Leaf>(held_shape(), state.value.dtype(), kLayout);
}

bool Parameter::is_sharded() const { return state_->whole != nullptr; }

const std::shared_ptr<RankSum>& Parameter::ranks() const { return state_->ranks; }

Range Parameter::held() const { return is_sharded() ? state_->kept : Range{0, shape().count()}; }

Shape Parameter::held_shape() const { return is_sharded() ? Shape{held().size()} : shape(); }

Tensor Parameter::shaped(const char* op, const Tensor& slice) const {
  const DType dtype = initialized().leaf->dtype;
  if (slice.shape() != Shape{held().size()} || slice.dtype() != dtype) {
    fail(op, ": ", name(), " is ", dtype, ' ', held_shape(), ", which ", slice.dtype(), ' ',
         slice.shape(), " cannot hold");
  }
  return slice.unflatten(held_shape(), kLayout);
}

void Parameter::bind_value(const Tensor& slice) const {
  const Tensor home = shaped("bind_value", slice);
  if (state_->value.is_defined()) home.copy_from(state_->value);
  state_->value = home;
}

void Parameter::release() const { initialized().value = {}; }

void Parameter::bind_grad(const Tensor& slice) const {
  initialized().leaf->buffer = slice.is_defined() ? shaped("bind_grad", slice) : Tensor();
  zero_grad();
}

void Parameter::mark_grad_present() const {
  Leaf& leaf = *initialized().leaf;
  if (!leaf.buffer.is_defined()) fail("mark_grad_present: ", name(), " has no gradient buffer");
  leaf.has_grad = true;
}

Hook Parameter::on_grad_ready(std::function<void()> hook) const {
  return initialized().leaf->accumulated_hooks.add(std::move(hook));
}

}  // namespace coppice::nn
