#include "apps/report/level_table.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "apps/cli/console.h"
#include "apps/report/plots.h"
#include "apps/run/tables.h"
#include "base/strings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr const char* kNothing = "-";

std::vector<std::string> row_of(const Method& method, int64_t level) {
  const Metric& metric = method.headline();
  const auto mean_text = [&](const Spread& spread) {
    return spread.count > 0 ? metric_text(metric, spread.mean) : kNothing;
  };
  const Spread score = method.score(level);
  const Spread flops = method.spread(level, remaining_flops);
  const Spread parameters = method.spread(level, [&](const RunRecord& run, int64_t) {
    const auto count = static_cast<double>(run.levels[level].parameters);
    return count > 0 ? count : NAN;
  });
  const Spread cost = method.cost(level);
  return {method.name,
          fmt::to_string(level),
          fmt::format("{:.2f}%", method.remaining(level)),
          parameters.count > 0 ? with_commas(std::llround(parameters.mean)) : kNothing,
          flops.count > 0 ? fmt::format("{:.2f}%", flops.mean) : kNothing,
          mean_text(method.spread(
              level, [&](const RunRecord& run, int64_t) { return run.scores_after_cut[level]; })),
          score.count > 0 ? mean_text(score) : "not finite",
          score.count > 1 ? split(metric_text(metric, score.deviation), '%')[0] : kNothing,
          fmt::to_string(score.count),
          method.has_validation() ? mean_text(method.spread(level, &LevelResult::validation_top1))
                                  : kNothing,
          cost.count > 0 ? fmt::format("{:.2f}", cost.mean) : kNothing,
          speed_text(method.spread(level, speed_of).mean),
          clock_time(method.spread(level, &LevelResult::seconds).mean)};
}

// "3", or "2 to 3"
std::string range_text(const std::set<int64_t>& counts) {
  const std::string least = with_commas(*counts.begin());
  return counts.size() == 1 ? least : least + " to " + with_commas(*counts.rbegin());
}

}  // namespace

LevelTable table_of(const std::vector<Method>& methods, double within) {
  LevelTable table{.rows = {{"Method", "Level", "Weights", "Parameters", "FLOPs", "After cut",
                             "Test " + label_of(methods.at(0).headline()), "SD", "Seeds",
                             "Validation", "Cost", "Speed", "Time"}}};
  for (const Method& method : methods) {
    const std::optional<int64_t> match = method.sparsest_match(within);
    for (int64_t level = 0; level < method.level_count(); ++level) {
      // Level 0 is the yardstick, even of a late branch.
      if (level > 0 ? level < method.first_level() : method.repeats_level_0) continue;
      if (level == match) table.matches.insert(table.rows.size());
      table.rows.push_back(row_of(method, level));
    }
  }
  for (int64_t column = std::ssize(table.rows[0]) - 1; column > 0; --column) {
    const auto is_filled = [&](const auto& row) { return row[column] != kNothing; };
    if (std::any_of(table.rows.begin() + 1, table.rows.end(), is_filled)) continue;
    for (std::vector<std::string>& row : table.rows) row.erase(row.begin() + column);
  }
  return table;
}

std::string basis_of(const std::vector<Method>& methods) {
  std::set<int64_t> seeds;
  std::set<int64_t> samples;
  for (const Method& method : methods) {
    seeds.insert(std::ssize(method.runs));
    samples.insert(std::atoll(method.runs[0].fact("data.test_images").c_str()));
  }
  return fmt::format(
      "Scores are {}, on {} test {}.",
      *seeds.rbegin() == 1
          ? "of one seed"
          : fmt::format("means and standard deviations over {} seeds", range_text(seeds)),
      range_text(samples), methods[0].headline().name == "top1" ? "images" : "samples");
}

}  // namespace coppice::app
