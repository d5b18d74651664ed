#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace coppice {

// The shortest text that reads back as the same number.
std::string shortest_decimal(double value);

// Joins strings, numbers and anything that has a to_string().
template <class... Parts>
std::string concat_text(const Parts&... parts) {
  std::string text;
  [[maybe_unused]] const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, char> || std::is_convertible_v<Part, std::string_view>) {
      text += part;
    } else if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else if constexpr (std::is_floating_point_v<Part>) {
      text += shortest_decimal(part);
    } else if constexpr (requires { part.native(); }) {
      text += part.native();
    } else {
      text += to_string(part);
    }
  };
  (append(parts), ...);
  return text;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string fixed_point(double value, int decimals);
// "12,345"
std::string with_commas(int64_t value);
// "3.5 MiB"
std::string readable_bytes(int64_t bytes);

}  // namespace coppice
