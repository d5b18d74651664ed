#pragma once

#include <string>
#include <vector>

#include "apps/report/chart.h"

namespace coppice::app {

// Lays an axis out between two places on the canvas.
class AxisLayout {
 public:
  struct Tick {
    double value;
    std::string label;
  };

  AxisLayout(const Axis& axis, const std::vector<double>& values, double first_place,
             double last_place);

  // False for 0 on a log axis.
  bool shows(double value) const { return !is_log_ || value > 0; }
  double place(double value) const;
  const std::vector<Tick>& ticks() const { return ticks_; }

 private:
  void mark_even_steps(double least_step);
  void mark_decades();
  void mark_names(const std::vector<std::string>& names);

  bool is_log_;
  double low_ = 0;  // Of the values, or of their logarithms.
  double high_ = 1;
  double first_place_;
  double last_place_;
  std::vector<Tick> ticks_;
};

}  // namespace coppice::app
