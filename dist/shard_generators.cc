#include "dist/shard_generators.h"

#include <algorithm>

#include "autograd/random_state.h"

namespace coppice::dist {

ShardGenerators::ShardGenerators(const nn::Module& model, ProcessGroup& group, int64_t first_shard)
    : first_shard_(first_shard) {
  model.visit("", [&](const std::string&, const nn::Module& module) {
    const std::shared_ptr<Generator>& generator = module.generator();
    if (!generator || std::ranges::count(generators_, generator) > 0) return;
    generators_.push_back(generator);
    group.broadcast(generator->state());
  });
  // For random ops outside any call of a module.
  if (!generators_.empty()) group.runtime().state<RandomState>().use(generators_.front());
  begin_shard(first_shard_);
}

void ShardGenerators::begin_shard(int64_t shard) const {
  for (const auto& generator : generators_) generator->begin_shard(shard);
}

void ShardGenerators::next_step() const {
  for (const auto& generator : generators_) generator->next_step();
  begin_shard(first_shard_);
}

}  // namespace coppice::dist
