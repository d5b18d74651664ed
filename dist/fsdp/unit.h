#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/range.h"
#include "dist/collectives/process_group.h"
#include "nn/parameter.h"

namespace coppice::dist {

// Lays tensors end to end in one flat buffer, like PyTorch's FlatParameter, and cuts that into an
// equal row for each rank. So a rank holds one stretch of each tensor, which may be all of it or
// nothing.
class FlatLayout {
 public:
  // In elements. Even in bf16, each tensor and each row is as well aligned as a tensor of its own.
  static constexpr int64_t kAlignment = 128;

  FlatLayout(const std::vector<int64_t>& counts, int world_size) : world_size_(world_size) {
    int64_t next = 0;
    for (const int64_t count : counts) {
      places_.push_back({next, next + count});
      next = aligned(next + count);
    }
    row_length_ = aligned((next + world_size - 1) / world_size);
  }

  int64_t size() const { return world_size_ * row_length_; }
  Range row(int rank) const { return {rank * row_length_, (rank + 1) * row_length_}; }
  Range place(size_t tensor) const { return places_[tensor]; }

  // The elements of a tensor that lie in a rank's row, counted from the tensor's first.
  Range held(size_t tensor, int rank) const {
    const Range& place = places_[tensor];
    const auto within = [&](int64_t at) {
      return std::clamp(at, place.begin, place.end) - place.begin;
    };
    return {within(row(rank).begin), within(row(rank).end)};
  }

 private:
  static int64_t aligned(int64_t count) {
    return (count + kAlignment - 1) / kAlignment * kAlignment;
  }

  int world_size_;
  int64_t row_length_;
  std::vector<Range> places_;
};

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

  // Allocates the slices' gradients, once the parameters are initialised.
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
