#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::app {

// How the ranks share a step.
struct ParallelArea {
  bool capture = false;
  std::optional<int64_t> shards;
  int64_t accumulate = 1;
  std::optional<double> bucket_mb;
  std::string compress = "none";
  std::string buffers = "mean";
  bool sync_bn = false;
};

}  // namespace coppice::app
