#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "apps/report/methods.h"
#include "apps/report/pen.h"

namespace coppice::app {

struct Point {
  double x;
  Spread y;
  bool has_marker = true;
  std::string note = {};  // Written beside it.
};

struct Curve {
  std::string name;
  Pen pen;
  std::vector<Point> points = {};
};

enum class Scale {
  kLinear,
  kWhole,       // Linear, with whole numbers only.
  kFromZero,    // Linear, and it shows 0.
  kLogFalling,  // Large values first.
  kNames,       // A value is a place in `names`.
};

struct Axis {
  std::string title;
  std::string column;  // In the CSV file.
  Scale scale = Scale::kLinear;
  std::vector<std::string> names = {};
};

struct Chart {
  // A whole SVG file, which may also stand in a page. Bars or bands span one deviation each way.
  std::string svg() const;
  std::string csv() const;

  std::string file;  // Without an extension.
  std::string title;
  Axis x;
  Axis y;
  std::vector<Curve> curves = {};
  std::string caption = {};
  double floor = -HUGE_VAL;  // Curves leave the plot below this.
};

// For the content or the attributes of HTML and SVG.
std::string escaped(const std::string& text);

}  // namespace coppice::app
