#include "apps/report/chart.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "apps/report/axis_layout.h"
#include "apps/run/tables.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr double kWidth = 640;
constexpr double kLeft = 68;
constexpr double kRight = 624;
constexpr double kTop = 14;
constexpr double kBottom = 314;
constexpr double kLegendLine = 20;
constexpr size_t kMostMarkers = 60;
constexpr size_t kMostBars = 16;  // A longer curve has a band.
constexpr double kMarkerWidth = 8;

std::string at(double x, double y) { return fmt::format("{:.1f} {:.1f}", x, y); }

std::string path(const std::string& steps, const std::string& style) {
  return fmt::format("<path d=\"{}\" {}/>\n", steps, style);
}

std::string label(const std::string& text, double x, double y, const char* anchor, int turn = 0,
                  int size = 14) {
  return fmt::format(
      "<text transform=\"translate({}) rotate({})\" text-anchor=\"{}\" "
      "font-size=\"{}\">{}</text>\n",
      at(x, y), turn, anchor, size, escaped(text));
}

std::string line(const Pen& pen, const std::string& steps) {
  return path(steps,
              fmt::format(R"(fill="none" stroke-width="1.8" stroke="{}" stroke-dasharray="{}")",
                          pen.colour(), pen.dashes()));
}

// Its white edge keeps it apart from what lies under it.
std::string marker(const Pen& pen, double x, double y) {
  return path('M' + at(x, y) + pen.shape(),
              fmt::format(R"(fill="{}" stroke="#fff" stroke-width="0.8")", pen.colour()));
}

// Where each curve's points lie across the canvas. Those that would hide each other's markers or
// bars stand side by side.
std::vector<std::vector<double>> places_across(const std::vector<Curve>& curves,
                                               const AxisLayout& across, const AxisLayout& up) {
  struct Mark {
    double x;
    size_t curve;
    size_t point;
    double top;
    double bottom;
  };
  std::vector<std::vector<double>> places;
  std::vector<Mark> marks;
  for (const Curve& curve : curves) {
    std::vector<double>& own = places.emplace_back();
    for (const auto& [x, y, has_marker, note] : curve.points) {
      own.push_back(across.shows(x) ? across.place(x) : NAN);
      if (std::isnan(own.back()) || !has_marker || curve.points.size() > kMostBars) continue;
      marks.push_back({own.back(), places.size() - 1, own.size() - 1,
                       up.place(y.mean + y.deviation) - kMarkerWidth / 2,
                       up.place(y.mean - y.deviation) + kMarkerWidth / 2});
    }
  }
  std::ranges::stable_sort(marks, {}, &Mark::x);
  for (auto column = marks.begin(); column != marks.end();) {
    const auto end = std::ranges::upper_bound(column, marks.end(), column->x + 1, {}, &Mark::x);
    std::ranges::stable_sort(column, end, {}, &Mark::top);
    while (column != end) {
      auto next = column;
      for (double bottom = column->bottom; next != end && next->top <= bottom; ++next) {
        bottom = std::max(bottom, next->bottom);
      }
      std::ranges::stable_sort(column, next, {}, &Mark::curve);
      const auto count = static_cast<double>(next - column);
      const double step = std::min(kMarkerWidth * 0.8, 5 * kMarkerWidth / count);
      for (double shift = -step * (count - 1) / 2; column != next; ++column, shift += step) {
        places[column->curve][column->point] += shift;
      }
    }
  }
  return places;
}

// Apart, so that no line crosses a marker.
struct Layers {
  // Unless another is in its way.
  void add_note(const std::string& text, double x, double y) {
    const auto is_near = [&](const std::pair<double, double>& other) {
      return std::abs(other.first - x) < 36 && std::abs(other.second - y) < 12;
    };
    if (std::ranges::any_of(notes, is_near)) return;
    notes.emplace_back(x, y);
    markers += label(text, x, y, "start", 0, 11);
  }

  std::vector<std::pair<double, double>> notes;
  std::string lines;
  std::string markers;
};

void draw_curve(const Curve& curve, const std::vector<double>& places, const AxisLayout& up,
                Layers& layers) {
  std::vector<std::string> means;
  std::deque<std::string> band;
  std::string bars;
  for (size_t i = 0; i < places.size(); ++i) {
    const double x = places[i];
    if (std::isnan(x)) continue;
    const auto& [unused, y, has_marker, note] = curve.points[i];
    const double middle = up.place(y.mean);
    const double top = up.place(y.mean + y.deviation);
    const double bottom = up.place(y.mean - y.deviation);
    means.push_back(at(x, middle));
    band.push_front(at(x, top));
    band.push_back(at(x, bottom));
    if (!has_marker) continue;
    if (y.deviation > 0)
      bars += fmt::format("M{}h5m-2.5 0V{:.1f}m-2.5 0h5", at(x - 2.5, top), bottom);
    if (places.size() <= kMostMarkers) layers.markers += marker(curve.pen, x, middle);
    if (!note.empty()) layers.add_note(note, x + 7, middle + 14);
  }
  if (means.empty()) return;
  const std::string colour = curve.pen.colour();
  layers.lines += places.size() <= kMostBars
                      ? path(bars, fmt::format(R"(fill="none" stroke="{}")", colour))
                      : path('M' + join({band.begin(), band.end()}, "L") + 'z',
                             fmt::format(R"(fill="{}" opacity="0.18")", colour));
  layers.lines += line(curve.pen, 'M' + join(means, "L"));
}

// In as many columns as the longest name allows, from `top` down. Returns where it ends.
double draw_legend(const std::vector<Curve>& curves, double top, std::string& body) {
  size_t longest = 0;
  for (const Curve& curve : curves) longest = std::max(longest, curve.name.size());
  const double room = kRight - kLeft;
  const auto columns = std::max<size_t>(
      1, std::lround(std::floor(room / (56 + 6.9 * static_cast<double>(longest)))));
  for (size_t i = 0; i < curves.size(); ++i) {
    if (i % columns == 0) top += kLegendLine;
    const double x = kLeft + room * static_cast<double>(i % columns) / static_cast<double>(columns);
    const auto& [name, pen, points] = curves[i];
    body += line(pen, 'M' + at(x, top - 5) + "h40") + marker(pen, x + 20, top - 5) +
            label(name, x + 46, top, "start");
  }
  return top;
}

std::string draw_axes(const AxisLayout& across, const AxisLayout& up, bool has_names) {
  std::string grid;
  std::string labels;
  for (const AxisLayout::Tick& tick : across.ticks()) {
    const double x = across.place(tick.value);
    grid += fmt::format("M{}V{}", at(x, kTop), kBottom);
    labels += has_names ? label(tick.label, x + 4, kBottom + 8, "end", -90, 11)
                        : label(tick.label, x, kBottom + 19, "middle");
  }
  for (const AxisLayout::Tick& tick : up.ticks()) {
    grid += fmt::format("M{}H{}", at(kLeft, up.place(tick.value)), kRight);
    labels += label(tick.label, kLeft - 7, up.place(tick.value) + 5, "end");
  }
  return path(grid, R"(stroke="#e4e4e4")") +
         path(fmt::format("M{}V{}H{}", at(kLeft, kTop), kBottom, kRight),
              R"(stroke="#333" fill="none")") +
         labels;
}

}  // namespace

std::string escaped(const std::string& text) {
  std::string safe;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      safe += fmt::format("&#{};", int{letter});
    } else {
      // XML has no way to write the other control characters.
      safe += letter >= 0 && letter < ' ' && letter != '\n' ? ' ' : letter;
    }
  }
  return safe;
}

std::string Chart::svg() const {
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.points) {
      xs.push_back(point.x);
      for (const double end : {-point.y.deviation, point.y.deviation}) {
        ys.push_back(std::max(floor, point.y.mean + end));
      }
    }
  }
  const AxisLayout across(x, xs, kLeft, kRight - kMarkerWidth);
  const AxisLayout up(y, ys, kBottom, kTop);
  std::string body = draw_axes(across, up, x.scale == Scale::kNames);
  double bottom = kBottom + 42;
  for (const std::string& name : x.names) {
    bottom = std::max(bottom, kBottom + 28 + 6.2 * static_cast<double>(name.size()));
  }
  body += label(x.title, (kLeft + kRight) / 2, bottom, "middle");
  body += label(y.title, 16, (kTop + kBottom) / 2, "middle", -90);
  const std::vector<std::vector<double>> places = places_across(curves, across, up);
  Layers layers;
  for (size_t i = 0; i < curves.size(); ++i) draw_curve(curves[i], places[i], up, layers);
  // An inner drawing cuts off what is outside it.
  body += fmt::format(R"(<svg width="{}" height="{}">{}{}</svg>)", kWidth,
                      std::isinf(floor) ? bottom : kBottom, layers.lines, layers.markers);
  bottom = draw_legend(curves, bottom + 4, body);
  if (!caption.empty()) body += label(caption, kLeft, bottom += kLegendLine, "start", 0, 12);
  const double height = bottom + 10;
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" viewBox=\"0 0 {}\" width=\"{}\" "
      "height=\"{:.1f}\" font-family=\"Helvetica, Arial, sans-serif\" "
      "fill=\"#111\">\n<title>{}</title>\n<rect width=\"100%\" height=\"100%\" "
      "fill=\"#fff\"/>\n{}</svg>\n",
      at(kWidth, height), kWidth, height, escaped(title), body);
}

std::string Chart::csv() const {
  std::string text = fmt::format("curve,{},{},least,most,runs,deviation\n", x.column, y.column);
  for (const Curve& curve : curves) {
    for (const auto& [place, figure, has_marker, note] : curve.points) {
      const std::string where =
          x.scale == Scale::kNames
              ? csv_text(x.names.at(static_cast<size_t>(place)))
              : fmt::format("{:.{}f}", place, x.scale == Scale::kWhole ? 0 : 4);
      text += fmt::format("{},{},{:.4f},{:.4f},{:.4f},{},{}\n", csv_text(curve.name), where,
                          figure.mean, figure.least, figure.most, figure.count,
                          figure.count > 1 ? fmt::format("{:.4f}", figure.deviation) : "");
    }
  }
  return text;
}

}  // namespace coppice::app
