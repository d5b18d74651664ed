#include "base/text.h"

#include <fmt/ranges.h>

#include <array>
#include <charconv>

namespace coppice {

std::string shortest_decimal(double value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr};
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string with_commas(int64_t value) {
  // fmt 9 groups only unsigned numbers.
  const auto bits = static_cast<uint64_t>(value);
  return fmt::format("{}{}", value < 0 ? "-" : "", fmt::group_digits(value < 0 ? -bits : bits));
}

std::string readable_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

}  // namespace coppice
