#pragma once

#include "dist/collectives/process_group.h"
#include "nn/module.h"
#include "tensor/named_tensors.h"

namespace coppice::dist {

// Shows the slices in `state` as whole tensors, to be gathered one at a time: see nn::slices_in().
// This call and each get() are collectives, unless nothing is sharded.
LazyTensors whole_tensors(const NamedTensors& state, const nn::Module& model, ProcessGroup& group);

// A collective. Rank 0 writes the very file that save_safetensors() would of the unsharded state.
// To read it back, see nn::load_weights() and open_safetensors().
void save_whole(const std::string& path, const NamedTensors& state, const nn::Module& model,
                ProcessGroup& group);

}  // namespace coppice::dist
