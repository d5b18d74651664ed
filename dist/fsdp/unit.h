#pragma once

#include <string>
#include <vector>

#include "dist/fsdp/flat_layout.h"
#include "dist/process_group.h"
#include "nn/parameter.h"

namespace coppice::dist {

// Parameters that are gathered together, and whose gradients are reduced together. Between those
// two moments it has a flat buffer for each; otherwise only the parameters' own slices exist.
class Unit {
 public:
  Unit(std::string name, std::vector<nn::Parameter> parameters, ProcessGroup& group);

  const std::string& name() const { return name_; }
  const std::vector<nn::Parameter>& parameters() const { return parameters_; }
  Range held(size_t parameter) const { return layout_.held(parameter, group_->rank()); }

  // Both kinds of collective take a precision, of which fp32 means the parameters' own.

  // `purpose` completes the label that the ranks must agree on.
  void start_gather(DType precision, const std::string& purpose);
  // Undefined unless a gather has been started. Its values are there after finish_gather().
  const Tensor& gathered() const { return gathered_; }
  void finish_gather() { gather_.wait(); }
  Tensor whole_value(size_t parameter) const;
  void free_gathered() { gathered_ = {}; }

  // Adds to this rank's gradient of a whole parameter.
  void add_gradient(size_t parameter, const Tensor& grad, DType precision);
  // Sums those over the ranks, and frees them.
  void start_reduce(DType precision);
  // Adds the sums to the slices' gradients. Does nothing if no reduction is under way.
  void finish_reduce();

  // What the reductions since the last forget_pass() have seen.
  bool was_reduced() const { return was_reduced_; }
  bool was_used(size_t parameter) const { return was_used_[parameter]; }
  void forget_pass();

  // Gives each slice the home of its gradient, once the parameters are initialised.
  void allocate_gradients();

 private:
  Tensor flat_buffer(DType precision) const;
  Tensor place_in(const Tensor& flat, size_t parameter) const;
  Tensor slice_in(const Tensor& row, size_t parameter) const;
  Tensor own_row(const Tensor& flat) const;

  std::string name_;
  std::vector<nn::Parameter> parameters_;
  ProcessGroup::Link group_;
  FlatLayout layout_;
  std::vector<Tensor> slice_grads_;

  Tensor gathered_;
  Work gather_;

  Tensor gradient_;
  std::vector<bool> is_in_gradient_;
  Tensor terms_;  // [terms, row]: what a reduction leaves to be added up.
  Work reduce_;
  bool was_reduced_ = false;
  std::vector<bool> was_used_;
};

}  // namespace coppice::dist
