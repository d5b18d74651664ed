#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "apps/report/chart.h"
#include "apps/report/methods.h"

namespace coppice::app {

// Marks a file as a report, which a newer one may replace.
inline constexpr std::string_view kPageMark = R"(<meta name="generator" content="Coppice">)";

// One sentence: the sparsest level that matches the dense one.
std::string finding_of(const Method& method, double within);

// A sentence for each count of test images that are copies of training images, if any run has one.
std::vector<std::string> leaks_of(const std::vector<Method>& methods);

// It has no script, and loads nothing. Each plot's SVG and CSV can be saved from it.
std::string page_of(const std::vector<Method>& methods, const std::vector<Chart>& charts,
                    double within);

}  // namespace coppice::app
