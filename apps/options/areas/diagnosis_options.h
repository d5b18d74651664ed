#pragma once

#include <cstdint>

namespace coppice::app {

// When a job counts as failed.
struct DiagnosisArea {
  int64_t timeout = 1800;
};

}  // namespace coppice::app
