#include "base/text.h"

#include <array>
#include <charconv>
#include <cstdio>

namespace coppice {

std::string shortest_decimal(double value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr};
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::string fixed_point(double value, int decimals) {
  std::array<char, 400> buffer{};  // The largest double has 309 digits.
  std::snprintf(buffer.data(), buffer.size(), "%.*f", decimals, value);
  return buffer.data();
}

std::string with_commas(int64_t value) {
  std::string text = std::to_string(value);
  const int first_digit = value < 0 ? 1 : 0;
  for (int at = static_cast<int>(text.size()) - 3; at > first_digit; at -= 3) text.insert(at, ",");
  return text;
}

std::string readable_bytes(int64_t bytes) {
  if (bytes < 1024) return concat_text(bytes, " bytes");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return concat_text(fixed_point(amount, 1), ' ', kUnits[unit]);
}

}  // namespace coppice
