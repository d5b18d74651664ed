#pragma once

#include <vector>

#include "dist/collectives/process_group.h"
#include "nn/module.h"

namespace coppice::nn {
class BatchNorm;
}  // namespace coppice::nn

namespace coppice::dist {

// Makes every batch norm in `model` a SyncBatchNorm: in training, it takes its statistics over the
// samples of all ranks, as one process would. Names, weights and evaluation do not change.
//
// All ranks must then run the same norms in the same order, forward and backward, or all get an
// Error that names both layers. A rank with no samples runs the model on a batch of no rows. The
// group must outlive the model's training.
void convert_to_sync_batch_norm(nn::Module& model, ProcessGroup& group);

// The batch norms in `model`, which may be one itself.
std::vector<nn::BatchNorm*> batch_norms_of(nn::Module& model);

}  // namespace coppice::dist
