#include "apps/run/tables.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <optional>

#include "apps/cli/console.h"
#include "apps/cli/settings.h"
#include "base/strings.h"
#include "base/text.h"
#include "base/text_file.h"

namespace coppice::app {
namespace {

constexpr const char* kRemedy = ". Restore the file as the run wrote it.";

// A comma is taken for a decimal one. count() refuses what could be either.
std::optional<double> figure_in(std::string digits) {
  std::ranges::replace(digits, ',', '.');
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error != std::errc() || stop != end) return {};
  return value;
}

}  // namespace

std::string csv_text(std::string text, const char* guard) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, guard);
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return fmt::format(R"("{}")", join(split(text, '"'), "\"\""));
}

const std::string& TableRow::text(const std::string& column) const {
  if (!has(column)) refuse_fmt("{}: has no '{}'{}", where_, column, kRemedy);
  return cells_.at(column);
}

void TableRow::refuse_figure(const std::string& column) const {
  refuse_fmt("{}: '{}' is no figure for {}{}", where_, text(column), column, kRemedy);
}

double TableRow::number(const std::string& column) const {
  const std::optional<double> value = figure_in(text(column));
  if (!value || !(*value >= 0 && *value < 1e15)) refuse_figure(column);
  return *value;
}

double TableRow::loss(const std::string& column) const {
  const std::optional<double> value = figure_in(text(column));
  if (!value) refuse_figure(column);
  return *value;
}

int64_t TableRow::count(const std::string& column) const {
  const std::string& digits = text(column);
  const double value = number(column);
  const bool may_mark_thousands =
      digits.size() > 4 && digits.find_first_of(".,") == digits.size() - 4;
  if (may_mark_thousands || value != std::floor(value)) {
    refuse_fmt("{}: '{}' is no plain count for {}{}", where_, digits, column, kRemedy);
  }
  return std::llround(value);
}

std::vector<TableRow> read_table(const std::string& path, const std::string& first_column) {
  if (std::error_code error; !std::filesystem::exists(path, error)) return {};
  std::vector<std::string> columns;
  char separator = ',';
  std::vector<TableRow> rows;
  int64_t line_number = 0;
  for (const std::string& line : split(read_text_file(path, kMaxTableBytes), '\n')) {
    ++line_number;
    if (line.find_first_not_of(",;\t\" ") == line.npos) continue;
    if (!columns.empty()) {
      const std::vector<std::string> cells = trimmed_cells(line, separator);
      if (cells[0] == "Total") continue;  // A spreadsheet's.
      std::map<std::string, std::string> named;
      for (size_t i = 0; i < std::min(cells.size(), columns.size()); ++i)
        named[columns[i]] = cells[i];
      rows.emplace_back(std::move(named), fmt::format("{}:{}", path, line_number));
      continue;
    }
    for (const char candidate : {',', ';', '\t'}) {
      const std::vector<std::string> cells = trimmed_cells(lower_case(line), candidate);
      if (cells.size() < 2 || std::ranges::count(cells, first_column) == 0) continue;
      columns = cells;
      separator = candidate;
    }
  }
  if (columns.empty()) refuse_fmt("{}: has no heading with '{}'{}", path, first_column, kRemedy);
  return rows;
}

std::string metric_text(const Metric& metric, double value) {
  return metric.is_percent ? percent(value) : decimal_text(value, 4);
}

std::string speed_text(double speed) {
  if (!(speed > 0)) return "-";
  std::string text = rate_text(speed, "");
  std::erase(text, ' ');
  return text;
}

std::string label_of(const Metric& metric) {
  return metric.label.empty() ? metric.name : metric.label;
}

std::string levels_csv(const std::vector<LevelResult>& levels, const std::vector<Metric>& metrics) {
  const bool validates = !levels.empty() && levels.front().validation_top1 >= 0;
  const bool averages =
      std::ranges::any_of(levels, [](auto& row) { return !row.ema_sha256.empty(); });
  const bool has_cuts =
      std::ranges::any_of(levels, [](auto& row) { return !std::isnan(row.score_after_cut); });
  std::string text = "level,sparsity,remaining_weights,train_loss,eval_loss";
  for (const Metric& metric : metrics) text += ',' + metric.name;
  text += fmt::format(",seconds,weights_sha256{}{},remaining_flops,parameters",
                      validates ? ",validation_top1" : "", averages ? ",ema_sha256" : "");
  if (has_cuts) text += ',' + (metrics.empty() ? "eval_loss" : metrics[0].name) + "_after_cut";
  text += '\n';
  for (const LevelResult& row : levels) {
    text += fmt::format("{},{:.6f},{},{},{}", row.level, row.sparsity, row.remaining_weights,
                        decimal_text(row.train_loss, 6), decimal_text(row.eval_loss, 6));
    for (const double value : row.metrics) text += ',' + decimal_text(value, 6);
    text += fmt::format(",{:.2f},{}{}{},{},{}", row.seconds, row.weights_sha256,
                        validates ? fmt::format(",{:.6f}", row.validation_top1) : "",
                        averages ? ',' + row.ema_sha256 : "",
                        row.remaining_flops < 0 ? "" : fmt::format("{:.6f}", row.remaining_flops),
                        row.parameters);
    if (has_cuts) {
      text += ',' + (std::isnan(row.score_after_cut) ? "" : decimal_text(row.score_after_cut, 6));
    }
    text += '\n';
  }
  return text;
}

std::string layers_csv(const std::vector<LayerResult>& layers) {
  std::string text = "layer,weights,remaining_weights,uses\n";
  for (const LayerResult& row : layers)
    text += fmt::format("{},{},{},{}\n", csv_text(row.name), row.weights, row.remaining_weights,
                        row.uses);
  return text;
}

std::vector<LevelResult> read_levels(const std::string& file, const Metric& headline) {
  std::vector<LevelResult> levels;
  for (const TableRow& row : read_table(file, "level")) {
    levels.push_back(
        {.level = row.count("level"),
         .sparsity = row.number("sparsity"),
         .remaining_weights = row.count("remaining_weights"),
         .train_loss = row.loss("train_loss"),
         .eval_loss = row.loss("eval_loss"),
         .metrics = {headline.is_percent ? row.number(headline.name) : row.loss(headline.name)},
         .seconds = row.number("seconds"),
         .weights_sha256 = row.text("weights_sha256")});
    if (row.has("validation_top1")) levels.back().validation_top1 = row.number("validation_top1");
    if (row.has("parameters")) levels.back().parameters = row.count("parameters");
  }
  std::ranges::sort(levels, {}, &LevelResult::level);
  for (int64_t level = 0; level < std::ssize(levels); ++level) {
    const LevelResult& row = levels[level];
    const bool is_over_one = row.sparsity > 1 || (headline.name == "top1" && row.metrics[0] > 1);
    if (row.level == level && !is_over_one) continue;
    refuse_fmt(
        "{}: level {} is missing, or its figures are not fractions. Restore the file as the run "
        "wrote it.",
        file, level);
  }
  return levels;
}

double remaining_flops_of(const std::vector<LayerResult>& layers) {
  double dense = 0;
  double left = 0;
  for (const LayerResult& layer : layers) {
    dense += static_cast<double>(layer.uses) * static_cast<double>(layer.weights);
    left += static_cast<double>(layer.uses) * static_cast<double>(layer.remaining_weights);
  }
  return dense > 0 ? left / dense : -1;
}

std::vector<LayerResult> read_layers(const std::string& file) {
  std::vector<LayerResult> layers;
  for (const TableRow& row : read_table(file, "layer")) {
    layers.push_back({row.text("layer"), row.count("weights"), row.count("remaining_weights"),
                      row.count("uses")});
  }
  return layers;
}

}  // namespace coppice::app
