#pragma once

#include "dist/collectives/process_group.h"
#include "nn/slices.h"

namespace coppice::dist {

// Sums over the ranks of a group, which must outlive it.
class GroupSum final : public nn::RankSum {
 public:
  explicit GroupSum(ProcessGroup& group) : group_(group) {}

  void sum(std::vector<int64_t>& values) override {
    const Tensor tensor = Tensor::from(group_->runtime(), {std::ssize(values)}, values);
    group_->all_reduce(tensor);
    values = tensor.to_vector<int64_t>();
  }
  void sum(const Tensor& values) override { group_->all_reduce(values); }
  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

 private:
  ProcessGroup::Link group_;
};

}  // namespace coppice::dist
