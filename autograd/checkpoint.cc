#include "autograd/checkpoint.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "autograd/generator.h"
#include "autograd/modes.h"
#include "autograd/saved_tensor.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice {
namespace {

// The modes of the first run, for the length of the second.
class RecomputeScope : ModeScope {
 public:
  RecomputeScope(Runtime& runtime, const AutogradModes& modes) : ModeScope(runtime) {
    runtime.state<AutogradModes>() = modes;
  }
};

// One call of the function. The tape's nodes own it, and know their tensors by number.
class Frame {
 public:
  Frame(Runtime& runtime, Checkpointed function, const std::vector<Variable>& inputs)
      : runtime_(runtime), function_(std::move(function)), modes_(runtime.state<AutogradModes>()) {
    for (const Variable& input : inputs) {
      inputs_.push_back({SavedTensor(input.value(), modes_.pack), input.requires_grad()});
    }
    modes_.pack = nullptr;
    modes_.draw = nullptr;
    modes_.tracer = nullptr;
    modes_.is_recomputing = true;
    modes_.is_in_backward = true;
  }

  // The first run, which notes its draws of random numbers. The caller restores the modes.
  Variable run(const std::vector<Variable>& inputs) {
    DrawHook& hook = runtime_.state<AutogradModes>().draw;
    hook = [this, outer = hook](std::string_view layer) {
      return draws_.emplace_back(outer ? outer(layer)
                                       : runtime_.state<RandomState>().draw(runtime_, layer));
    };
    return function_(inputs);
  }

  size_t forget(const Tensor& tensor) {
    slots_.push_back({tensor.shape(), tensor.dtype()});
    return slots_.size() - 1;
  }

  Tensor recall(size_t number) {
    if (!slots_[number].tensor.is_defined()) recompute();
    return std::exchange(slots_[number].tensor, {});
  }

 private:
  struct Input {
    SavedTensor value;
    bool requires_grad;
  };
  struct Slot {
    Shape shape;
    DType dtype;
    Tensor tensor;
  };

  [[noreturn]] static void refuse(size_t number) {
    fail_fmt(
        "checkpoint: run again, the function did other work, from saved tensor {} on. Keep its "
        "control flow, and the model's train() or eval(), the same until backward.",
        number);
  }

  void recompute() {
    // Ops save only what some gradient needs, so the inputs must want theirs as they did.
    std::vector<Variable> inputs;
    for (const Input& input : inputs_) {
      Tensor value = input.value.unpack("checkpoint");
      inputs.push_back(input.requires_grad ? Variable::leaf(std::move(value)) : std::move(value));
    }
    size_t next = 0;
    size_t drawn = 0;
    const RecomputeScope scope(runtime_, modes_);
    runtime_.state<AutogradModes>().draw = [&](std::string_view) {
      if (drawn == draws_.size()) refuse(next);
      return draws_[drawn++];
    };
    const SavedTensorHook keep(runtime_, [&](const Tensor& tensor) {
      if (next == slots_.size()) refuse(next);
      Slot& slot = slots_[next];
      if (tensor.shape() != slot.shape || tensor.dtype() != slot.dtype) refuse(next);
      slot.tensor = tensor;
      ++next;
      return [] { return Tensor(); };  // This run's own tape is thrown away.
    });
    function_(inputs);
    if (next != slots_.size()) refuse(next);
  }

  Runtime& runtime_;
  Checkpointed function_;
  AutogradModes modes_;
  std::vector<Draw> draws_;
  std::vector<Input> inputs_;
  std::vector<Slot> slots_;
};

}  // namespace

Variable checkpoint(Checkpointed function, const std::vector<Variable>& inputs) {
  const auto defined = std::ranges::find_if(inputs, &Variable::is_defined);
  if (defined == inputs.end()) fail("checkpoint: no input is a defined tensor");
  Runtime& runtime = defined->runtime();
  if (!runtime.state<AutogradModes>().records) return function(inputs);

  const auto frame = std::make_shared<Frame>(runtime, std::move(function), inputs);
  const SavedTensorHook forget(runtime, [frame](const Tensor& tensor) {
    return [frame, number = frame->forget(tensor)] { return frame->recall(number); };
  });
  return frame->run(inputs);
}

bool is_recomputing(Runtime& runtime) { return runtime.state<AutogradModes>().is_recomputing; }

}  // namespace coppice
