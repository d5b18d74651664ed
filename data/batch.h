#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/range.h"
#include "tensor/named_tensors.h"

namespace coppice::data {

// A sample that could not be read, and was passed over.
struct SkippedSample {
  int64_t index;
  std::string cause;
};

// This rank's part of one step. It may have no rows.
struct Batch {
  NamedTensors tensors;          // By field, each of shape [size, ...].
  int64_t size = 0;              // Rows on this rank.
  int64_t global_size = 0;       // Rows on all ranks together: what a mean loss divides by.
  int64_t step = 0;              // Within the epoch.
  int64_t first_place = 0;       // Of row 0, in the epoch's global order. The other rows follow it.
  std::vector<int64_t> indices;  // Of each row, in the data set.
  std::vector<Range> shards;     // The rows of each shard that this rank owns.
  std::vector<SkippedSample> skipped;  // On this rank, in the order of their rows.
};

}  // namespace coppice::data
