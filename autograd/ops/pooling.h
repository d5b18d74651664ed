#pragma once

#include <optional>

#include "autograd/ops/size2d.h"
#include "autograd/variable.h"

// Of images [N, C, H, W]. The results are channels-last.
namespace coppice {

struct PoolOptions {
  std::optional<Size2d> stride;  // By default, the window.
  Size2d padding = 0;            // At most half the window.
};

// The window holds at most 256 pixels.
Variable max_pool2d(const Variable& x, Size2d window, const PoolOptions& options = {});
// Padding counts as zeros.
Variable avg_pool2d(const Variable& x, Size2d window, const PoolOptions& options = {});
// The mean of each channel, as [N, C].
Variable global_avg_pool2d(const Variable& x);

}  // namespace coppice
