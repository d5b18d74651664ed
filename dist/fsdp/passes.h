#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "autograd/modes.h"
#include "dist/fsdp/fsdp.h"
#include "dist/fsdp/unit.h"
#include "nn/module.h"

namespace coppice::dist {

// Decides when units are all-gathered and freed, in forward or in backward. A unit stays gathered
// while it is held. One more is prefetched: the one that came next in the last pass.
class Gatherer {
 public:
  // `direction` is a string literal. `expected` is a guess at the first pass.
  Gatherer(const char* direction, std::vector<Unit*> expected, DType precision, bool prefetches);

  void hold(Unit& unit);
  void release(Unit& unit);
  bool holds(Unit& unit) const { return holders_.contains(&unit); }

  // The units that this pass has needed so far, in order.
  const std::vector<Unit*>& needed() const { return needed_; }
  // Frees everything, since the weights may change before the next pass.
  void end_pass();
  // The same after a failure, when nothing may be waited for.
  void abandon_pass();

 private:
  void drop_prefetched();

  const char* direction_;
  DType precision_;
  bool prefetches_;
  std::vector<Unit*> expected_;
  std::vector<Unit*> needed_;
  std::map<Unit*, int> holders_;
  Unit* prefetched_ = nullptr;
};

// Runs the forward and backward passes of a sharded model. Around each call of a unit it puts three
// kinds of node on the tape, so that the engine's own order says when to gather and when to reduce:
//
//   input -> gate -> entry ------> the module's ops -> exit -> output
//             |---> each weight ---^                    ^
//             |-----------------------------------------|
//
// Backward comes first to the exit, which gathers the weights again. The entry and the weights set
// their gradients aside. The gate comes after them all: it starts the reduction, frees the weights,
// and only then passes the input's gradient on.
class Passes : public std::enable_shared_from_this<Passes> {
 public:
  // `units` are in the order in which they are likely to run.
  Passes(std::vector<std::unique_ptr<Unit>> units, ProcessGroup& group, const FsdpOptions& options);

  const std::vector<std::unique_ptr<Unit>>& units() const { return units_; }

  // Runs `inner` with `unit` gathered. The outermost call is a forward pass, and may have no unit.
  Variable call(Unit* unit, const Variable& input, const nn::Module::Forward& inner);
  // What ops get for a parameter.
  Variable whole(Unit& unit, size_t parameter);
  // Runs `propagate`, which walks the tape, and waits for its reductions.
  void backward(const std::function<void()>& propagate);

 private:
  Variable visit(Unit& unit, const Variable& input, const nn::Module::Forward& inner);
  Variable make_gate(Unit& unit, const Variable& input, const std::shared_ptr<Tensor>& input_grad);
  PackHook pack_without_weights();
  void end_forward();
  void hold_for_backward(Unit& unit);
  void reduce(Unit& unit);
  Gatherer& gatherer() { return is_in_backward_ ? backward_ : forward_; }
  // For the tape's nodes, which may outlive this object.
  static std::shared_ptr<Passes> in_backward(const std::weak_ptr<Passes>& passes);

  std::vector<std::unique_ptr<Unit>> units_;
  ProcessGroup::Link group_;
  DType reduction_precision_;
  Gatherer forward_;
  Gatherer backward_;
  Variable anchor_;  // An empty leaf that requires a gradient, so that gates are always recorded.

  bool is_in_forward_ = false;
  bool is_in_backward_ = false;
  std::map<Unit*, Variable> gates_;  // Of the calls that are under way.
  std::set<Unit*> held_for_backward_;
  Unit* reducing_ = nullptr;
};

}  // namespace coppice::dist
