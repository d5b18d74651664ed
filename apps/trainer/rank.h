#pragma once

#include "apps/options/options.h"
#include "apps/output/console.h"
#include "dist/process_group.h"

namespace coppice::app {

// What one process of a job works with. It owns none of it.
struct Rank {
  // The one rank that writes files and speaks.
  bool is_leader() const { return group.rank() == 0; }
  DType precision() const {
    return options.precision == "bf16" ? DType::kBFloat16 : DType::kFloat32;
  }

  const Options& options;
  Runtime& runtime;
  dist::ProcessGroup& group;
  Console& console;
};

}  // namespace coppice::app
