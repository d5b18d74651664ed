#include "dist/transport/options.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "base/strings.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

constexpr double kLeastRate = 1e3;
constexpr double kLongestLatency = 10e9;

}  // namespace

LinkSpeed LinkSpeed::parse(const std::string& text, const std::string& where) {
  const std::map<std::string, double> rates = {{"kbit", 1e3}, {"mbit", 1e6}, {"gbit", 1e9},
                                               {"kbps", 1e3}, {"mbps", 1e6}, {"gbps", 1e9}};
  const std::map<std::string, double> times = {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
  LinkSpeed speed;
  for (std::string part : split(text, ',')) {
    std::erase(part, ' ');
    std::ranges::transform(part, part.begin(), [](unsigned char c) { return std::tolower(c); });
    double amount = -1;
    const char* end = part.data() + part.size();
    const std::string unit(std::from_chars(part.data(), end, amount).ptr, end);
    const double rate = rates.contains(unit) ? amount * rates.at(unit) : -1;
    const double time = times.contains(unit) ? amount * times.at(unit) : -1;
    if (rate >= kLeastRate && std::isfinite(rate) && speed.bits_per_second == 0) {
      speed.bits_per_second = rate;
    } else if (time >= 0 && time <= kLongestLatency && speed.latency.count() == 0) {
      speed.latency = std::chrono::nanoseconds(std::llround(time));
    } else {
      refuse_fmt(
          "{}: cannot use '{}'. Give a rate of 1kbit or more, a latency of up to 10s, or one of "
          "each, as in 1gbit,200us.",
          where, text);
    }
  }
  return speed;
}

}  // namespace coppice::dist
