#pragma once

#include <string>
#include <vector>

#include "dist/fsdp/fsdp_options.h"

namespace coppice::dist {

struct UnitPlan {
  nn::Module* module;
  std::string name;
  std::vector<nn::Parameter> parameters;  // May be none.
};

// The model and then the modules that `policy` chooses, in order of declaration. Each parameter is
// in exactly one.
std::vector<UnitPlan> plan_units(nn::Module& model, const WrapPolicy& policy);

}  // namespace coppice::dist
