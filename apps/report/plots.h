#pragma once

#include <vector>

#include "apps/report/chart.h"
#include "apps/report/methods.h"
#include "apps/report/run_record.h"

namespace coppice::app {

// The report's plots, in its order. One with nothing to show is left out.
std::vector<Chart> plots_of(const std::vector<Method>& methods);

// The percentage of the dense multiplications that a level still needs, or NaN.
double remaining_flops(const RunRecord& run, int64_t level);
// The samples a second of its last epoch, or NaN if it was copied from another run.
double speed_of(const RunRecord& run, int64_t level);

}  // namespace coppice::app
