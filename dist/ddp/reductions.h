#pragma once

#include <memory>

#include "dist/ddp/data_parallel.h"
#include "dist/ddp/reducer.h"

namespace coppice::dist {

// What the options ask for in place of the bucket's all-reduce: a communication hook, or a sum in
// fixed order. Null if they ask for neither.
std::unique_ptr<Reduction> make_reduction(const Bucket& bucket, const DataParallelOptions& options,
                                          const ProcessGroup& group);

// The same, but only the live gradients and the votes travel, side by side. All ranks have the same
// masks, so no index goes with them. It reads the masks back, and holds until one changes. A
// `compressor`, which outlives it, gets the gradients that it takes instead.
std::unique_ptr<Reduction> make_live_only_reduction(const Bucket& bucket,
                                                    const DataParallelOptions& options,
                                                    Compressor* compressor,
                                                    const ProcessGroup& group);

}  // namespace coppice::dist
