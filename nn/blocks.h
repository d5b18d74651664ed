#pragma once

#include <cstdint>
#include <vector>

#include "nn/module.h"

// Ways to choose the parts of a model that are checkpointed or sharded as one. The model itself is
// never among them. A part takes effect when it is called as part(x), and not as part.forward(x).
namespace coppice::nn {

// The outermost modules of one type.
template <class Type>
std::vector<Module*> modules_of_type(const Module& model) {
  return model.find_modules(
      [](const Module& module) { return dynamic_cast<const Type*>(&module) != nullptr; });
}

// The outermost modules that say is_block(). If none does, the children that have parameters.
std::vector<Module*> blocks_of(const Module& model);

// From the leaves up, each module with at least `count` weights outside the parts chosen so far.
std::vector<Module*> modules_of_size(const Module& model, int64_t count);

// Checkpoints each of blocks_of(model): see checkpoint().
void checkpoint_blocks(const Module& model);

}  // namespace coppice::nn
