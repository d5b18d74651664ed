#pragma once

#include <set>
#include <string>
#include <vector>

#include "apps/report/methods.h"

namespace coppice::app {

struct LevelTable {
  std::vector<std::vector<std::string>> rows;  // The heading, and then each method's levels.
  std::set<size_t> matches;                    // The rows of each method's sparsest match.
};

// A level 0 that methods share comes once, and a column with nothing in it is left out.
LevelTable table_of(const std::vector<Method>& methods, double within);

// "Scores are means and standard deviations over 3 seeds, on 10,000 test images."
std::string basis_of(const std::vector<Method>& methods);

}  // namespace coppice::app
