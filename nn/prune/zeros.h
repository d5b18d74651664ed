#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "nn/prune/sparse_state.h"

// Masks for a plain state dict, in which a pruned weight is only a zero.
namespace coppice::nn {

// Tells a weight's pruned zeros from those that merely are zero. Of its zeros in row-major order,
// the first count are pruned, the next are kept, and so on; any that remain are kept. A trained
// weight nearly always needs one count, and a dense one none.
using ZeroRuns = std::map<std::string, std::vector<int64_t>>;

ZeroRuns zero_runs_of(const SparseState& state);
// The inverse. Throws an InputError that starts with `source`, now or from a get(), if the runs are
// not those of these weights.
LazyTensors masks_from_runs(const LazyTensors& weights, const ZeroRuns& runs,
                            const std::string& source);

// For a file that does not say what is pruned. If one of `layers` has far more zeros than training
// leaves, the zeros of all are their masks; otherwise there are none. A layer in `may_be_new` that
// is all zeros is taken to be new, and not empty.
LazyTensors masks_from_zeros(const LazyTensors& weights, const std::set<std::string>& layers,
                             const std::set<std::string>& may_be_new);

}  // namespace coppice::nn
