#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "autograd/variable.h"
#include "base/range.h"
#include "nn/initializer.h"

namespace coppice {
class Tracer;
}  // namespace coppice

namespace coppice::nn {

class RankSum;

// Whether pruning may give a parameter a mask.
enum class Prunable { kNo, kYes };

// A named handle to trainable values: copies refer to the same parameter. It has no name and no
// memory until Module::initialize(). Its value, gradient and mask are contiguous and channels-last,
// so their flat() views line up element for element.
class Parameter {
 public:
  Parameter(const Shape& shape, Initializer initializer, Prunable prunable = Prunable::kNo);

  // The path from the model's root, as in PyTorch: "layer1.0.conv1.weight".
  const std::string& name() const;
  const Shape& shape() const;
  bool is_prunable() const;
  bool operator==(const Parameter&) const = default;

  const Tensor& value() const;
  // So that a parameter can be passed to any op. Pruned weights count as zero there, whatever has
  // been written to value().
  operator Variable() const;

  // Undefined if backward has not reached this parameter since zero_grad(). Later passes write to
  // the same memory, so clone() it to keep it. It is zero for the weights that were pruned when
  // backward ran, unless that was under set_dense_grad(true).
  Tensor grad() const;
  bool has_grad() const;
  void zero_grad() const;

  // False freezes it, as PyTorch's requires_grad_(False) does: it loses any gradient that it has,
  // backward computes none, and so optimisers leave it alone, weight decay and momentum included.
  // It may be called before initialize(). Make the same calls on every rank.
  void set_requires_grad(bool is_required) const;
  bool requires_grad() const;

  // A bool tensor, false where the weight is pruned; undefined until the first set_mask().
  const Tensor& mask() const;
  // Copies the mask, and zeroes the weights that it prunes. Optimisers keep them at zero.
  void set_mask(const Tensor& mask) const;
  // While this is on, backward also computes the gradients of pruned weights, as regrowth needs.
  void set_dense_grad(bool is_wanted) const;
  bool wants_dense_grad() const;
  // Zeroes the pruned places of a tensor shaped like value(), such as a moment or an average.
  void zero_pruned(const Tensor& tensor) const;
  // Keeps the gradient in `slice` from now on, as DDP's gradient_as_bucket_view does. An undefined
  // one undoes that. Any present gradient is dropped.
  void bind_grad(const Tensor& slice) const;
  // Calls `hook` in each backward pass that reaches this parameter, once its gradient is complete.
  [[nodiscard]] Hook on_grad_ready(std::function<void()> hook) const;

  // The rest is for DDP and its like.

  // value(), or if a change in place may have revived pruned weights, a copy with zeros there.
  Tensor masked_value() const;
  // grad() without zeroing the pruned places, which may hold anything.
  Tensor unmasked_grad() const;

  // Keeps only these elements, counted in memory order. From then on the value, gradient and mask
  // are flat tensors of that length, and ops take what `whole` returns. Called before initialize(),
  // it keeps the other elements from ever being drawn. `ranks` hold those, in order of rank.
  void shard(Range kept, std::function<Variable()> whole, std::shared_ptr<RankSum> ranks) const;
  bool is_sharded() const;
  const std::shared_ptr<RankSum>& ranks() const;  // Null unless it is sharded.
  // The elements that value() holds: all of them, unless the parameter is sharded.
  Range held() const;
  // Declares that the bound slice holds a gradient, such as one that other ranks supplied.
  void mark_grad_present() const;

 private:
  friend class Module;
  friend class MovingAverage;
  friend class Optimizer;
  struct State;

  explicit Parameter(std::shared_ptr<State> state) : state_(std::move(state)) {}
  // Names the parameter and draws its values, from the seed and the name alone.
  void initialize(Runtime& runtime, std::string name, uint64_t seed, DType dtype) const;
  void resize(const std::string& name, const Shape& shape) const;
  // Zeroes the pruned weights, if a change in place may have revived them.
  void apply_mask() const;
  // Call it before launching an update that leaves the pruned weights at zero.
  void note_masked_update() const;
  template <class Action>
  void before_each_replay(Action action) const;
  // Tells the tracer that `tensor` is this parameter.
  void declare(Tracer& tracer, const Tensor& tensor) const;
  bool is_mask_applied() const;
  State& initialized() const;
  Shape held_shape() const;

  std::shared_ptr<State> state_;
};

}  // namespace coppice::nn
