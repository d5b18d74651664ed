#pragma once

// Formatting, through fmt. No public header includes this one.

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace coppice::internal::lookup {

// Only a to_string() that is written for the type beats this one, and fmt's own does not.
template <class T>
void to_string(const T&) = delete;

template <class T>
concept HasToString = requires(const T& value) { to_string(value); };

}  // namespace coppice::internal::lookup

// Whatever has a to_string(), such as a shape or a dtype.
template <coppice::internal::lookup::HasToString T>
struct fmt::formatter<T> : fmt::formatter<std::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return formatter<std::string_view>::format(coppice::internal::text_of(value), context);
  }
};

// A path, without the quotes that some versions of fmt add.
template <class T>
  requires requires(const T& path) { path.native(); }
struct fmt::formatter<T> : fmt::formatter<std::string_view> {
  auto format(const T& path, fmt::format_context& context) const {
    return formatter<std::string_view>::format(path.native(), context);
  }
};

namespace coppice {

// fail() and refuse_input(), with a format string.
template <class... Args>
[[noreturn]] void fail_fmt(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void refuse_fmt(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

// The shortest text that reads back as the same number: "1e-04". Recipes and checksums hold it.
std::string shortest_decimal(double value);

std::string join(const std::vector<std::string>& parts, std::string_view separator);
// "12,345"
std::string with_commas(int64_t value);
// "3.5 MiB"
std::string readable_bytes(int64_t bytes);

}  // namespace coppice
