#pragma once

#include <string>
#include <vector>

namespace coppice::app {

// Quoted if need be. A text that a spreadsheet would run as a formula gets `guard` before it.
std::string csv_text(std::string text, const char* guard = "'");

// The cells of one line.
std::vector<std::string> csv_cells(const std::string& line, char separator = ',');

}  // namespace coppice::app
