#include "dist/methods/zero1.h"

#include <algorithm>
#include <functional>
#include <sstream>
#include <utility>

#include "base/error.h"

namespace coppice::dist {
namespace {

Zero1::Owners balanced_owners(std::vector<nn::Parameter> parameters, int ranks) {
  std::ranges::stable_sort(parameters, std::greater(),
                           [](const nn::Parameter& each) { return each.shape().count(); });
  Zero1::Owners owners;
  std::vector<int64_t> loads(ranks);
  for (const nn::Parameter& parameter : parameters) {
    const auto least = std::ranges::min_element(loads);
    *least += parameter.shape().count();
    owners[parameter.name()] = static_cast<int>(least - loads.begin());
  }
  return owners;
}

// One rank's parameters, whose step is to take that rank's values. It is an optimiser because only
// those can vouch that pruned weights are still zero, which saves each forward pass a masked copy.
class Share final : public nn::Optimizer {
 public:
  Share(const std::vector<nn::Parameter>& members, int owner, ProcessGroup& group)
      : Optimizer("Zero1", members, 0), owner_(owner), group_(group) {
    for (const nn::Parameter& member : members) {
      places_[member.name()] = {count_, count_ + member.shape().count()};
      count_ += member.shape().count();
    }
  }

  void step() override {
    const Tensor weights = Tensor::empty(
        group_->runtime(), {count_},
        {.dtype = parameters().front().value().dtype(), .purpose = Purpose::kCommunication});
    const auto part_for = [&](const nn::Parameter& member) {
      const Range& place = places_.at(member.name());
      return weights.slice(0, place.begin, place.end);
    };
    if (owner_ == group_->rank()) {
      for (const nn::Parameter& member : parameters()) {
        part_for(member).copy_from(member.value().flat());
      }
      return group_->broadcast(weights, owner_);
    }
    group_->broadcast(weights, owner_);
    update_each(
        [&](const Update& update) { update.weight.flat().copy_from(part_for(update.parameter)); });
  }

 private:
  int owner_;
  ProcessGroup::Link group_;
  std::map<std::string, Range> places_;
  int64_t count_ = 0;
};

}  // namespace

Zero1::Zero1(const nn::Module& model, ProcessGroup& group, Owners owners)
    : rank_(group.rank()), owners_(std::move(owners)) {
  std::vector<nn::Parameter> trained = model.parameters();
  std::erase_if(trained, [](const nn::Parameter& each) { return !each.requires_grad(); });
  if (owners_.empty()) owners_ = balanced_owners(trained, group.size());
  std::vector<std::vector<nn::Parameter>> members(group.size());
  for (const nn::Parameter& parameter : trained) {
    const auto owner = owners_.find(parameter.name());
    if (owner == owners_.end() || owner->second < 0 || owner->second >= group.size()) {
      refuse_input("ZeRO-1: no rank owns ", parameter.name(), ". Give it one of the group's.");
    }
    members[owner->second].push_back(parameter);
  }
  for (int rank = 0; rank < group.size(); ++rank) {
    if (members[rank].empty()) {
      refuse_input("ZeRO-1: rank ", rank, " would own none of the ", trained.size(),
                   " parameter tensors that train. Use fewer ranks, or FSDP, which cuts them.");
    }
    shares_.push_back(std::make_unique<Share>(members[rank], rank, group));
  }
  own_parameters_ = members[rank_];
}

void Zero1::step(nn::Optimizer& optimizer) const {
  optimizer.step();
  for (const auto& share : shares_) share->step();
  zero_others_grad();
}

void Zero1::zero_others_grad() const {
  for (int rank = 0; rank < std::ssize(shares_); ++rank) {
    if (rank != rank_) shares_[rank]->zero_grad();
  }
}

LazyTensors union_over_ranks(const LazyTensors& own, ProcessGroup& group) {
  std::string outline;  // A line for each: the dtype, the axes and their sizes, and the name.
  for (const auto& [name, tensor] : own) {
    outline += std::to_string(static_cast<int>(tensor.dtype)) + ' ';
    outline += std::to_string(tensor.shape.rank()) + ' ';
    for (const int64_t size : tensor.shape) outline += std::to_string(size) + ' ';
    outline += name + '\n';
  }
  const std::vector<std::string> outlines = group.all_gather_text("the state's names", outline);

  LazyTensors all;
  std::map<std::string, int> holders;
  for (int rank = 0; rank < group.size(); ++rank) {
    std::istringstream lines(outlines[rank]);
    for (int code = 0, axes = 0; lines >> code >> axes;) {
      const auto dtype = static_cast<DType>(code);
      Shape shape;
      for (int64_t size = 0; shape.rank() < axes && lines >> size;) shape.push_back(size);
      std::string name;
      std::getline(lines.ignore(), name);
      const auto get = [link = ProcessGroup::Link(group), rank, dtype, shape,
                        source = rank == group.rank() ? own.at(name).get : nullptr] {
        Tensor tensor =
            Tensor::empty(link->runtime(), shape, {.dtype = dtype, .purpose = Purpose::kSnapshots});
        if (source) tensor.copy_from(source());
        link->broadcast(tensor, rank);
        return tensor;
      };
      all[name] = ++holders[name] == group.size() ? own.at(name) : LazyTensor{dtype, shape, get};
    }
  }
  return all;
}

}  // namespace coppice::dist
