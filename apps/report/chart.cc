#include "apps/report/chart.h"

#include <algorithm>
#include <array>
#include <deque>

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

// Okabe and Ito's colours, which colour-blind readers can tell apart. The shapes do that in grey.
constexpr auto kColours =
    std::to_array({"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"});
constexpr auto kMarkers =
    std::to_array({"m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0", "m-3.2-3.2h6.4v6.4h-6.4z",
                   "m0-4.5l4.2 7.5h-8.4z", "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z"});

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

// The look of the curve with this number.
struct Pen {
  std::string colour() const { return kColours[number % kColours.size()]; }
  std::string line(const std::string& steps) const {
    return path(steps, fmt::format(R"(fill="none" stroke-width="1.8" stroke="{}"{})", colour(),
                                   number >= kColours.size() ? R"( stroke-dasharray="5 3")" : ""));
  }
  std::string marker(double x, double y) const {
    return path('M' + at(x, y) + kMarkers[number % kMarkers.size()], "fill=\"" + colour() + '"');
  }

  size_t number;
};

std::string draw_curve(const Curve& curve, const Pen& pen, const AxisLayout& across,
                       const AxisLayout& up) {
  std::vector<std::string> means;
  std::deque<std::string> band;
  std::string markers;
  for (const Point& point : curve.points) {
    if (!across.shows(point.x)) continue;
    const double x = across.place(point.x);
    means.push_back(at(x, up.place(point.y.mean)));
    band.push_front(at(x, up.place(point.y.most)));
    band.push_back(at(x, up.place(point.y.least)));
    if (curve.points.size() <= kMostMarkers) markers += pen.marker(x, up.place(point.y.mean));
  }
  if (means.empty()) return "";
  return path('M' + join({band.begin(), band.end()}, "L") + 'z',
              fmt::format(R"(fill="{}" opacity="0.18")", pen.colour())) +
         pen.line('M' + join(means, "L")) + markers;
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
      ys.insert(ys.end(), {point.y.least, point.y.most});
    }
  }
  const AxisLayout across(x, xs, kLeft, kRight);
  const AxisLayout up(y, ys, kBottom, kTop);
  std::string body = draw_axes(across, up, x.scale == Scale::kNames);
  double bottom = kBottom + 42;
  for (const std::string& name : x.names) {
    bottom = std::max(bottom, kBottom + 28 + 6.2 * static_cast<double>(name.size()));
  }
  body += label(x.title, (kLeft + kRight) / 2, bottom, "middle");
  body += label(y.title, 16, (kTop + kBottom) / 2, "middle", -90);
  bottom += 4;
  for (size_t i = 0; i < curves.size(); ++i) {
    const Pen pen{i};
    bottom += kLegendLine;
    body += draw_curve(curves[i], pen, across, up) + pen.line('M' + at(kLeft, bottom - 5) + "h28") +
            pen.marker(kLeft + 14, bottom - 5) + label(curves[i].name, kLeft + 36, bottom, "start");
  }
  const double height = bottom + 10;
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" viewBox=\"0 0 {}\" width=\"{}\" "
      "height=\"{:.1f}\" font-family=\"Helvetica, Arial, sans-serif\" "
      "fill=\"#111\">\n<title>{}</title>\n<rect width=\"100%\" height=\"100%\" "
      "fill=\"#fff\"/>\n{}</svg>\n",
      at(kWidth, height), kWidth, height, escaped(title), body);
}

std::string Chart::csv() const {
  std::string text = fmt::format("curve,{},{},least,most,runs\n", x.column, y.column);
  for (const Curve& curve : curves) {
    for (const auto& [place, figure] : curve.points) {
      const std::string where =
          x.scale == Scale::kNames
              ? csv_text(x.names.at(static_cast<size_t>(place)))
              : fmt::format("{:.{}f}", place, x.scale == Scale::kWhole ? 0 : 4);
      text += fmt::format("{},{},{:.4f},{:.4f},{:.4f},{}\n", csv_text(curve.name), where,
                          figure.mean, figure.least, figure.most, figure.count);
    }
  }
  return text;
}

}  // namespace coppice::app
