#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "apps/api/task.h"
#include "apps/run/run_state.h"

namespace coppice::app {

// Quoted if need be. A text that a spreadsheet would run as a formula gets `guard` before it.
std::string csv_text(std::string text, const char* guard = "'");

inline constexpr int64_t kMaxTableBytes = 16 << 20;

// A row of a CSV file. Its getters throw an InputError that names the file and the line.
class TableRow {
 public:
  TableRow(std::map<std::string, std::string> cells, std::string where)
      : cells_(std::move(cells)), where_(std::move(where)) {}

  bool has(const std::string& column) const { return cells_.contains(column); }
  const std::string& text(const std::string& column) const;
  double number(const std::string& column) const;
  // A diverged run's may be of any size, infinite or NaN.
  double loss(const std::string& column) const;
  int64_t count(const std::string& column) const;

 private:
  [[noreturn]] void refuse_figure(const std::string& column) const;

  std::map<std::string, std::string> cells_;
  std::string where_;
};

// The rows below the heading that names `first_column`, or none if the file is missing. It may have
// been saved by a spreadsheet, with semicolons or tabs.
std::vector<TableRow> read_table(const std::string& path, const std::string& first_column);

// "81.50%" or "0.0312"
std::string metric_text(const Metric& metric, double value);
// Of samples a second: "1,234/s", "8.50/s", or "-" if it is unknown.
std::string speed_text(double speed);
std::string label_of(const Metric& metric);

std::string levels_csv(const std::vector<LevelResult>& levels, const std::vector<Metric>& metrics);
std::string layers_csv(const std::vector<LayerResult>& layers);
// Of the metrics, it reads only `headline`.
std::vector<LevelResult> read_levels(const std::string& file, const Metric& headline);
std::vector<LayerResult> read_layers(const std::string& file);
// The share of the dense model's multiplications that are still needed, or -1 if none is known.
double remaining_flops_of(const std::vector<LayerResult>& layers);

}  // namespace coppice::app
