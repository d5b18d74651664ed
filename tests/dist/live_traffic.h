#pragma once

#include "dist/ddp/data_parallel.h"

namespace coppice::test {

// Steps a small model under masks that thin, empty and grow back, eagerly and captured. Expects the
// exact sum at each live place, and zero at the others. Unless the library's own collectives hide
// them from the trace, it also expects the ranks to send the live gradients and no more.
void expect_live_traffic(dist::ProcessGroup& group, dist::DataParallelOptions options,
                         bool counts_bytes = true);

}  // namespace coppice::test
