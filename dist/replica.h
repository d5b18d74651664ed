#pragma once

#include "dist/data_parallel.h"

// Collectives that make the ranks start alike.
namespace coppice::dist {

// Checks that all ranks declared the same model, and gives them rank 0's parameters, buffers and
// masks.
void replicate(const nn::Module& model, ProcessGroup& group);

// Checks the options, here and against the other ranks', and fills in the bucket size.
DataParallelOptions agreed_options(DataParallelOptions options, const nn::Module& model,
                                   ProcessGroup& group);

}  // namespace coppice::dist
