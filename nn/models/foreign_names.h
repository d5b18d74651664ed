#pragma once

#include <string>
#include <vector>

#include "tensor/named_tensors.h"

namespace coppice::nn {

// How another library names the tensors of a model that we name as torchvision does.
class Naming {
 public:
  // In a name that starts with `theirs`, that becomes `ours`. A # stands for a number. Several of
  // their tensors may be the parts of one of ours, in the order of the rules.
  struct Rule {
    std::string theirs;
    std::string ours;
  };

  // Our own comes first, and has the name "".
  static const std::vector<Naming>& all();
  // Throws an InputError that starts with `source` if there is none.
  static const Naming& named(const std::string& name, const std::string& source);

  std::string our_name(const std::string& theirs) const;
  // A name that no rule is for stays. `source` starts any InputError.
  LazyTensors to_ours(const LazyTensors& stored, const std::string& source,
                      bool are_masks = false) const;
  LazyTensors to_theirs(const LazyTensors& own) const;

  std::string name;
  std::string owner;  // "timm's"
  std::string base;   // What their model without a head leaves off its names.
  std::vector<Rule> rules;
};

}  // namespace coppice::nn
