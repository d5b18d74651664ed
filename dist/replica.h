#pragma once

#include "dist/process_group.h"
#include "nn/module.h"

// Collectives that keep the ranks' copies of a model alike.
namespace coppice::dist {

// Checks that all ranks declared the same model, and gives them rank 0's parameters and buffers.
void replicate(const nn::Module& model, ProcessGroup& group);

// Floating buffers become their mean over the ranks that count, of which there must be one. The
// others take rank 0's values.
void average_buffers(const nn::Module& model, ProcessGroup& group, bool this_rank_counts);

}  // namespace coppice::dist
