#include "dist/fsdp/passes.h"

#include <algorithm>
#include <utility>

#include "autograd/record_op.h"
#include "base/error.h"
#include "base/text.h"
#include "dist/collectives/custom_collective.h"

namespace coppice::dist {
namespace {

std::vector<Unit*> forward_order(const std::vector<std::unique_ptr<Unit>>& units) {
  std::vector<Unit*> order;
  order.reserve(units.size());
  for (const auto& unit : units) order.push_back(unit.get());
  return order;
}

// The first unit encloses the others, so both passes begin with it.
std::vector<Unit*> backward_order(const std::vector<std::unique_ptr<Unit>>& units) {
  std::vector<Unit*> order = forward_order(units);
  std::reverse(order.begin() + 1, order.end());
  return order;
}

// What passes between a gate and the nodes that it waits for.
Tensor token(Runtime& runtime) { return Tensor::empty(runtime, {0}); }

}  // namespace

Gatherer::Gatherer(const char* direction, std::vector<Unit*> expected, DType precision,
                   bool prefetches)
    : direction_(direction),
      precision_(precision),
      prefetches_(prefetches),
      expected_(std::move(expected)) {}

void Gatherer::hold(Unit& unit) {
  if (holders_[&unit]++ > 0) return;
  if (prefetched_ != &unit) {
    drop_prefetched();
    unit.start_gather(precision_, fmt::format("for {}", direction_));
  }
  prefetched_ = nullptr;
  needed_.push_back(&unit);
  unit.finish_gather();

  const size_t next = needed_.size();
  const bool is_as_expected = next < expected_.size() && expected_[next - 1] == &unit;
  if (!prefetches_ || !is_as_expected || holds(*expected_[next])) return;
  prefetched_ = expected_[next];
  prefetched_->start_gather(precision_,
                            fmt::format("during the {} of {}", direction_, unit.name()));
}

void Gatherer::release(Unit& unit) {
  if (--holders_.at(&unit) > 0) return;
  holders_.erase(&unit);
  unit.free_gathered();
}

void Gatherer::drop_prefetched() {
  if (prefetched_ == nullptr) return;
  prefetched_->finish_gather();
  std::exchange(prefetched_, nullptr)->free_gathered();
}

void Gatherer::end_pass() {
  drop_prefetched();
  expected_ = needed_;
  abandon_pass();
}

void Gatherer::abandon_pass() {
  if (prefetched_ != nullptr) std::exchange(prefetched_, nullptr)->free_gathered();
  for (const auto& [unit, count] : holders_) unit->free_gathered();
  holders_.clear();
  needed_.clear();
}

Passes::Passes(std::vector<std::unique_ptr<Unit>> units, ProcessGroup& group,
               const FsdpOptions& options)
    : units_(std::move(units)),
      group_(group),
      reduction_precision_(options.reduction_precision),
      forward_("forward", forward_order(units_), options.parameter_precision, options.prefetch),
      backward_("backward", backward_order(units_), options.parameter_precision, options.prefetch),
      anchor_(Variable::leaf(token(group.runtime()))) {}

Variable Passes::call(Unit* unit, const Variable& input, const nn::Module::Forward& inner) {
  const auto run = [&] {
    const SavedTensorHook hook(group_->runtime(), pack_without_weights());
    return unit != nullptr ? visit(*unit, input, inner) : inner(input);
  };
  // In backward, an activation checkpoint runs units again.
  if (is_in_forward_ || is_in_backward_) return run();
  is_in_forward_ = true;
  try {
    Variable output = run();
    end_forward();
    return output;
  } catch (...) {
    is_in_forward_ = false;
    gates_.clear();
    forward_.abandon_pass();
    throw;
  }
}

// A rank that skipped a unit may have prefetched it all the same, so no gather need have differed.
void Passes::end_forward() {
  const std::vector<Unit*>& ran = forward_.needed();
  const std::string label =
      fmt::format("the end of FSDP's forward pass, after {} units{}", ran.size(),
                  ran.empty() ? "" : " up to " + ran.back()->name());
  is_in_forward_ = false;
  gates_.clear();
  forward_.end_pass();
  start_collective(*group_, label, {}, [](const CollectiveContext&) {}).wait();
}

Variable Passes::visit(Unit& unit, const Variable& input, const nn::Module::Forward& inner) {
  gatherer().hold(unit);
  const auto input_grad = std::make_shared<Tensor>();
  const Variable gate = make_gate(unit, input, input_grad);
  const Variable outer_gate = std::exchange(gates_[&unit], gate);
  const auto set_aside = [input_grad](Backward& pass) {
    *input_grad = pass.grad();
    pass.set(0, token(pass.grad().runtime()));
  };
  const Variable output = inner(
      input.requires_grad() ? record_op("fsdp", input.value(), {gate}, {}, set_aside) : input);
  gates_[&unit] = outer_gate;
  gatherer().release(unit);

  if (!output.is_defined()) return output;
  // So that backward stops before a frozen prefix of the model.
  if (!output.requires_grad() &&
      std::ranges::none_of(unit.parameters(), &nn::Parameter::requires_grad)) {
    return output;
  }
  return record_op("fsdp", output.value(), {output, gate}, {},
                   [self = weak_from_this(), &unit](Backward& pass) {
                     in_backward(self)->hold_for_backward(unit);
                     pass.set(0, pass.grad());
                     pass.set(1, token(pass.grad().runtime()));
                   });
}

Variable Passes::make_gate(Unit& unit, const Variable& input,
                           const std::shared_ptr<Tensor>& input_grad) {
  return record_op("fsdp", anchor_.value(), {input, anchor_}, {},
                   [self = weak_from_this(), &unit, input_grad](Backward& pass) {
                     in_backward(self)->reduce(unit);
                     if (input_grad) pass.set(0, std::exchange(*input_grad, {}));
                   });
}

Variable Passes::whole(Unit& unit, size_t parameter) {
  if (!is_in_forward_ && !is_in_backward_) {
    fail_fmt(
        "{}: is sharded, and so exists only in a forward pass. Call the model as model(x), or "
        "within FullyShardedDataParallel::forward().",
        unit.parameters()[parameter].name());
  }
  Variable gate = gates_[&unit];
  if (!gate.is_defined() && is_in_backward_) {
    hold_for_backward(unit);
    gate = anchor_;  // A checkpoint's second tape is thrown away.
  } else if (!gate.is_defined()) {
    // It is shared with another unit, or its module's forward() was called. So no call marks the
    // end of its use, and it stays for the rest of the pass.
    forward_.hold(unit);
    gate = gates_[&unit] = make_gate(unit, {}, nullptr);
  }
  return record_op("fsdp", unit.whole_value(parameter), {gate}, {},
                   [self = weak_from_this(), &unit, parameter](Backward& pass) {
                     const DType precision = in_backward(self)->reduction_precision_;
                     unit.add_gradient(parameter, pass.grad(), precision);
                     pass.set(0, token(pass.grad().runtime()));
                   });
}

// An op that saved a view of the weights would keep the whole unit alive. It gets the same view of
// the next gather instead.
PackHook Passes::pack_without_weights() {
  const PackHook outer = group_->runtime().state<AutogradModes>().pack;
  return [self = weak_from_this(), outer](const Tensor& tensor) -> std::function<Tensor()> {
    const std::shared_ptr<Passes> passes = self.lock();
    for (const auto& [unit, gate] : passes->gates_) {
      if (!tensor.shares_memory_with(unit->gathered())) continue;
      return [self, unit, shape = tensor.shape(), strides = tensor.strides(),
              offset = tensor.offset()] {
        in_backward(self)->hold_for_backward(*unit);
        return unit->gathered().as_strided(shape, strides, offset);
      };
    }
    if (outer) return outer(tensor);
    return [tensor] { return tensor; };
  };
}

void Passes::backward(const std::function<void()>& propagate) {
  if (is_in_forward_ || is_in_backward_) fail("FSDP: backward() was called within another pass");
  const auto leave = [&] {
    is_in_backward_ = false;
    gates_.clear();
    held_for_backward_.clear();
    reducing_ = nullptr;
  };
  for (const auto& unit : units_) unit->forget_pass();
  is_in_backward_ = true;
  try {
    propagate();
    if (reducing_ != nullptr) reducing_->finish_reduce();
    backward_.end_pass();
  } catch (...) {
    backward_.abandon_pass();
    leave();
    throw;
  }
  leave();
}

void Passes::hold_for_backward(Unit& unit) {
  if (held_for_backward_.insert(&unit).second) backward_.hold(unit);
}

// One reduction is under way at a time, while backward works on the next unit.
void Passes::reduce(Unit& unit) {
  if (held_for_backward_.erase(&unit) > 0) backward_.release(unit);
  if (reducing_ != nullptr) reducing_->finish_reduce();
  reducing_ = &unit;
  unit.start_reduce(reduction_precision_);
}

std::shared_ptr<Passes> Passes::in_backward(const std::weak_ptr<Passes>& passes) {
  std::shared_ptr<Passes> alive = passes.lock();
  if (!alive) fail("backward: the model's FullyShardedDataParallel is closed");
  if (!alive->is_in_backward_) {
    fail(
        "backward: the model is sharded. Call its FullyShardedDataParallel's backward(loss), so "
        "that the ranks sum their gradients.");
  }
  return alive;
}

}  // namespace coppice::dist
