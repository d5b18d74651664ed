#pragma once

#include <cstdint>
#include <string>

namespace coppice::app {

// When a job counts as failed, and how closely it is watched.
struct DiagnosisArea {
  // 0 if there is none. Throws InputError unless it is a size with a unit.
  int64_t memory_limit_bytes() const;

  int64_t timeout = 1800;
  std::string memory_limit;
  bool trace = false;
  int64_t trace_steps = 20;
};

}  // namespace coppice::app
