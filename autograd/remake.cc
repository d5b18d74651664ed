#include "autograd/remake.h"

#include <algorithm>
#include <utility>

#include "autograd/node.h"

namespace coppice {
namespace {

// A chain is remade, and destroyed, by recursion.
constexpr int kLongestChain = 8;

std::shared_ptr<Remake> remake_of(const Tensor& tensor, const std::vector<Variable>& inputs) {
  for (const Variable& input : inputs) {
    std::shared_ptr<Remake> remake = input.node() ? input.node()->remake.lock() : nullptr;
    if (remake && remake->gives(tensor)) return remake;
  }
  return nullptr;
}

PackHook pack_as(const std::shared_ptr<Remake>& remake) {
  if (!remake) return nullptr;
  return [remake](const Tensor&) { return [remake] { return remake->result(); }; };
}

}  // namespace

Remake::Remake(const char* op, const Tensor& result, const std::vector<Tensor>& ingredients,
               const std::vector<Variable>& inputs, Recipe recipe)
    : op_(op),
      watch_(result.watch_version()),
      version_(result.version()),
      shape_(result.shape()),
      strides_(result.strides()),
      recipe_(std::move(recipe)) {
  for (const Tensor& ingredient : ingredients) {
    std::shared_ptr<Remake> earlier = remake_of(ingredient, inputs);
    if (earlier && earlier->depth_ == kLongestChain) earlier = nullptr;
    if (earlier) depth_ = std::max(depth_, earlier->depth_ + 1);
    ingredients_.emplace_back(ingredient, pack_as(earlier));
  }
}

bool Remake::gives(const Tensor& tensor) const {
  return tensor.is_defined() && tensor.watch_version().lock() == watch_.lock() &&
         tensor.version() == version_ && tensor.shape() == shape_ && tensor.strides() == strides_;
}

const Tensor& Remake::result() {
  if (result_.is_defined()) return result_;
  std::vector<Tensor> ingredients;
  ingredients.reserve(ingredients_.size());
  for (const SavedTensor& ingredient : ingredients_) ingredients.push_back(ingredient.unpack(op_));
  result_ = recipe_(ingredients);
  ingredients_.clear();
  return result_;
}

PackHook pack_by_remaking(const Tensor& tensor, const std::vector<Variable>& inputs) {
  return pack_as(remake_of(tensor, inputs));
}

}  // namespace coppice
