#pragma once

#include <array>
#include <cstdint>

namespace coppice {

// A window, stride or padding: 3, or {3, 1}.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}
  Size2d(int64_t rows, int64_t columns) : height(rows), width(columns) {}

  std::array<int64_t, 2> pair() const { return {height, width}; }

  int64_t height;
  int64_t width;
};

}  // namespace coppice
