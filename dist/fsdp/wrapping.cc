#include "dist/fsdp/wrapping.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace coppice::dist {

std::vector<UnitPlan> plan_units(nn::Module& model, const WrapPolicy& policy) {
  std::vector<nn::Module*> chosen = policy ? policy(model) : std::vector<nn::Module*>();
  std::erase(chosen, &model);
  std::vector<UnitPlan> plans = {{&model, "the root unit"}};
  model.visit("", [&](const std::string& prefix, const nn::Module& module) {
    const auto found = std::ranges::find(chosen, &module);
    if (found == chosen.end()) return;
    plans.push_back({*found, "unit " + prefix.substr(0, prefix.size() - 1)});
    std::erase(chosen, &module);
  });
  if (!chosen.empty()) fail("FSDP: the wrap policy chose a module that is not part of the model");

  // A module is declared before those within it, so backwards the innermost has the first pick.
  std::vector<nn::Parameter> taken;
  for (UnitPlan& plan : plans | std::views::reverse) {
    for (const nn::Parameter& parameter : plan.module->parameters()) {
      if (std::ranges::find(taken, parameter) != taken.end()) continue;
      taken.push_back(parameter);
      plan.parameters.push_back(parameter);
    }
  }
  return plans;
}

}  // namespace coppice::dist
