#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace coppice::app {

// The look of a curve. Its shape and dashes tell it from the others in grey too.
struct Pen {
  std::string colour() const;
  const char* shape() const;   // An SVG path, from the marker's middle.
  const char* dashes() const;  // An SVG stroke-dasharray.

  size_t number;
  // A method may have several curves in one plot. All but variant 0 are paler.
  size_t variant = 0;
  size_t variants = 1;
};

// A number for each of these methods' names, and no two alike. A built-in method always has the
// same. Any other has the one that its name gives, unless that is taken.
std::vector<size_t> assign_pens(const std::vector<std::string>& names);

}  // namespace coppice::app
