#include "nn/blocks.h"

namespace coppice::nn {
namespace {

int64_t weight_count(const Module& module) {
  int64_t count = 0;
  for (const Parameter& parameter : module.parameters()) count += parameter.shape().count();
  return count;
}

std::vector<Module*> children_of(const Module& module) {
  return module.find_modules([](const Module&) { return true; });
}

// Returns how many weights the modules that it chose hold.
int64_t choose_within(const Module& module, int64_t count, std::vector<Module*>& chosen) {
  int64_t taken = 0;
  for (Module* child : children_of(module)) {
    const int64_t taken_within = choose_within(*child, count, chosen);
    const int64_t rest = weight_count(*child) - taken_within;
    const bool is_chosen = rest > 0 && rest >= count;
    if (is_chosen) chosen.push_back(child);
    taken += taken_within + (is_chosen ? rest : 0);
  }
  return taken;
}

}  // namespace

std::vector<Module*> blocks_of(const Module& model) {
  std::vector<Module*> blocks = model.find_modules(&Module::is_block);
  if (!blocks.empty()) return blocks;
  return model.find_modules([](const Module& module) { return weight_count(module) > 0; });
}

std::vector<Module*> modules_of_size(const Module& model, int64_t count) {
  std::vector<Module*> chosen;
  choose_within(model, count, chosen);
  return chosen;
}

void checkpoint_blocks(const Module& model) {
  for (Module* block : blocks_of(model)) block->checkpoint_activations();
}

}  // namespace coppice::nn
