#include "apps/report/plots.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "apps/report/level_table.h"
#include "apps/run/run_state.h"
#include "apps/run/tables.h"
#include "base/text.h"

namespace coppice::app {
namespace {

Axis remaining_weights_axis() {
  return {"Remaining weights (%)", "remaining_weights_percent", Scale::kLogFalling};
}

double validation_percent(const RunRecord& run, int64_t level) {
  const double fraction = run.levels[level].validation_top1;
  return fraction < 0 ? NAN : 100 * fraction;
}

double weights_left(const RunRecord& run, int64_t level) {
  return 100 * (1 - run.levels[level].sparsity);
}

Chart by_level(Chart chart, const std::vector<Method>& methods, const Method::Figure& figure,
               const Method::Figure& place = weights_left) {
  for (const Method& method : methods) {
    Curve& curve = chart.curves.emplace_back(Curve{method.name, {method.pen}});
    for (int64_t level = method.first_level(); level < method.level_count(); ++level) {
      const Spread x = method.spread(level, place);
      if (x.count == 0) continue;
      curve.points.push_back(
          {x.mean, method.spread(level, figure), level > 0 || !method.repeats_level_0});
    }
  }
  return chart;
}

// A level that is trained from the start has no line from level 0, which it did not need.
Chart by_cost(Chart chart, const std::vector<Method>& methods, const Method::Figure& figure) {
  for (const Method& method : methods) {
    Curve& curve = chart.curves.emplace_back(Curve{method.name, {method.pen}});
    const int64_t last = method.level_count() - 1;
    const bool is_apart = last > 0 && method.runs[0].fact("options.when") != "end";
    for (int64_t level = std::max<int64_t>(method.first_level(), is_apart); level <= last;
         ++level) {
      const Spread cost = method.cost(level);
      if (cost.count == 0) continue;
      curve.points.push_back(
          {cost.mean, method.spread(level, figure), level > 0 || !method.repeats_level_0,
           level == last ? fmt::format("{:.3g}%", method.remaining(level)) : ""});
    }
  }
  return chart;
}

// One method that has collapsed squeezes all the others into a line. Empty if none has.
Chart close_up(Chart chart, const std::vector<Method>& methods) {
  constexpr double kPointsShown = 3;  // Below the best level 0.
  double worst = HUGE_VAL;
  for (const Method& method : methods) {
    chart.floor = std::max(chart.floor, 100 * method.score(0).mean - kPointsShown);
    for (int64_t level = 0; level < method.level_count(); ++level) {
      worst = std::min(worst, 100 * method.score(level).mean);
    }
  }
  if (worst > chart.floor - 2 * kPointsShown) chart.curves.clear();
  chart.file += "-top";
  chart.title += ", close up";
  return chart;
}

// Up to `most` of the levels from `first` to `last`, at even steps, and always the last.
std::vector<int64_t> some_levels(int64_t first, int64_t last, int64_t most) {
  const int64_t count = std::min(most, last - first + 1);
  std::vector<int64_t> levels;
  for (int64_t i = count - 1; i >= 0; --i) {
    levels.push_back(last - i * (last - first) / std::max<int64_t>(count - 1, 1));
  }
  return levels;
}

int64_t curves_for_each(const std::vector<Method>& methods) {
  return std::max<int64_t>(1, 6 / std::ssize(methods));
}

// One for each level. The last has the method's own pen, and the earlier ones are paler.
Curve& add_level(Chart& chart, const std::vector<Method>& methods, const Method& method,
                 const std::vector<int64_t>& levels, int64_t level) {
  const std::string name = fmt::format(
      "{}{}{}", methods.size() > 1 ? method.name + ": level " : "Level ", level,
      level < method.level_count() ? fmt::format(", {:.1f}% left", method.remaining(level))
                                   : ", unfinished");
  const auto later = static_cast<size_t>(levels.end() - std::ranges::find(levels, level) - 1);
  return chart.curves.emplace_back(Curve{name, {method.pen, later, levels.size()}});
}

Chart density_by_layer(const std::vector<Method>& methods) {
  Chart chart{"density",
              "Density by layer",
              {"Layer", "layer", Scale::kNames},
              {"Remaining weights (%)", "remaining_weights_percent", Scale::kFromZero}};
  std::vector<std::string>& names = chart.x.names;
  std::map<std::string, int64_t> places;
  for (const Method& method : methods) {
    const int64_t last = method.level_count() - 1;
    const int64_t first = std::max<int64_t>(method.first_level(), last > 0 ? 1 : 0);
    const std::vector<int64_t> levels = some_levels(first, last, curves_for_each(methods));
    for (const int64_t level : levels) {
      std::map<int64_t, std::vector<double>> densities;
      for (const RunRecord& run : method.runs) {
        if (level >= std::ssize(run.layers)) continue;
        for (const LayerResult& layer : run.layers[level]) {
          const std::string name = layer.name.substr(0, layer.name.rfind(".weight"));
          const int64_t place = places.emplace(name, std::ssize(names)).first->second;
          if (place == std::ssize(names)) names.push_back(name);
          densities[place].push_back(100 * static_cast<double>(layer.remaining_weights) /
                                     static_cast<double>(layer.weights));
        }
      }
      Curve& curve = add_level(chart, methods, method, levels, level);
      for (const auto& [place, values] : densities) {
        curve.points.push_back({static_cast<double>(place), Spread::of(values)});
      }
    }
  }
  return chart;
}

Chart by_epoch(Chart chart, const std::vector<Method>& methods, double EpochRecord::* column,
               double factor) {
  for (const Method& method : methods) {
    std::map<int64_t, std::map<int64_t, std::vector<double>>> figures;  // By level and epoch.
    for (const RunRecord& run : method.runs) {
      for (const EpochRecord& epoch : run.epochs) {
        figures[epoch.level][epoch.epoch].push_back(factor * epoch.*column);
      }
    }
    if (figures.empty()) continue;
    const std::vector<int64_t> levels =
        some_levels(figures.begin()->first, figures.rbegin()->first, curves_for_each(methods));
    for (const int64_t level : levels) {
      Curve& curve = add_level(chart, methods, method, levels, level);
      for (const auto& [epoch, values] : figures[level]) {
        curve.points.push_back({static_cast<double>(epoch + 1), Spread::of(values)});
      }
    }
  }
  return chart;
}

}  // namespace

double remaining_flops(const RunRecord& run, int64_t level) {
  const double share = remaining_flops_of(run.layers[level]);
  return share < 0 ? NAN : 100 * share;
}

double speed_of(const RunRecord& run, int64_t level) {
  const double speed = run.levels[level].samples_per_second;
  return speed > 0 ? speed : NAN;
}

std::vector<Chart> plots_of(const std::vector<Method>& methods) {
  const Axis epochs{"Epoch", "epoch", Scale::kWhole};
  const Metric& metric = methods.at(0).headline();
  const std::string name = metric.name == "top1" ? "Accuracy" : "Test " + label_of(metric);
  const double factor = metric.is_percent ? 100 : 1;
  const Axis score{"Test " + label_of(metric) + (metric.is_percent ? " (%)" : ""),
                   metric.name + (metric.is_percent ? "_percent" : "")};
  const auto score_of = [&](const RunRecord& run, int64_t level) {
    return factor * run.levels[level].metrics[0];
  };
  std::vector<Chart> charts;
  for (Chart chart :
       {by_level({"accuracy", name + " against remaining weights", remaining_weights_axis(), score},
                 methods, score_of),
        by_level({"accuracy-flops",
                  name + " against remaining FLOPs",
                  {"Remaining FLOPs (%)", "remaining_flops_percent", Scale::kLogFalling},
                  score},
                 methods, score_of, remaining_flops),
        by_cost({"accuracy-cost",
                 name + " against training cost",
                 {"Training cost (dense epochs)", "dense_epochs", Scale::kFromZero},
                 score},
                methods, score_of)}) {
    chart.caption = basis_of(methods);
    charts.push_back(chart);
    if (metric.is_percent && metric.higher_is_better && methods.size() > 1) {
      charts.push_back(close_up(chart, methods));
    }
  }
  const std::vector<Chart> others = {
      by_level({"validation",
                "Validation accuracy",
                remaining_weights_axis(),
                {"Validation top-1 (%)", "validation_top1_percent"}},
               methods, validation_percent),
      density_by_layer(methods),
      by_epoch({"training-loss", "Training loss", epochs, {"Training loss", "train_loss"}}, methods,
               &EpochRecord::train_loss, 1),
      by_epoch({"training-accuracy", name + " during training", epochs, score}, methods,
               &EpochRecord::score, factor),
      by_level({"flops",
                "Remaining FLOPs",
                remaining_weights_axis(),
                {"Remaining FLOPs (%)", "remaining_flops_percent", Scale::kFromZero}},
               methods, remaining_flops),
      by_level({"speed",
                "Training speed",
                remaining_weights_axis(),
                {"Samples a second", "samples_per_second", Scale::kFromZero}},
               methods, speed_of),
      by_level(
          {"time",
           "Time per level",
           {"Level", "level", Scale::kWhole},
           {"Seconds", "seconds", Scale::kFromZero}},
          methods, [](const RunRecord& run, int64_t level) { return run.levels[level].seconds; },
          [](const RunRecord&, int64_t level) { return static_cast<double>(level); })};
  charts.insert(charts.end(), others.begin(), others.end());
  for (Chart& chart : charts) {
    for (Curve& curve : chart.curves) {
      std::erase_if(curve.points, [](const Point& point) { return point.y.count == 0; });
    }
    std::erase_if(chart.curves, [](const Curve& curve) { return curve.points.empty(); });
  }
  std::erase_if(charts, [](const Chart& chart) { return chart.curves.empty(); });
  return charts;
}

}  // namespace coppice::app
