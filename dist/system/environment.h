#pragma once

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

// Environment variables, as launchers set them. An empty one counts as unset.

namespace coppice::dist {

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

inline bool has_variable(const char* name) { return !variable(name).empty(); }

// A scheduler starts job scripts and shells with its variables too. Those have no peers, and are
// free to start ranks of their own.
inline bool is_one_of_several(const char* rank, const char* size) {
  return has_variable(rank) && has_variable(size) && variable(size) != "1";
}

inline std::optional<int> number_in(std::string_view text, int least, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole && value >= least && value <= most ? std::optional(value) : std::nullopt;
}

template <class... Args>
[[noreturn]] void refuse_variable(const char* name, fmt::format_string<Args...> format,
                                  Args&&... args) {
  refuse_fmt(
      "environment variable {} {}. It tells a rank its place in the job: see docs/clusters.md.",
      name, fmt::format(format, std::forward<Args>(args)...));
}

inline int number_variable(const char* name, int least, int most) {
  if (!has_variable(name)) refuse_variable(name, "is missing");
  const std::optional<int> value = number_in(variable(name), least, most);
  if (!value) {
    refuse_variable(name, "is '{}', not a number from {} to {}", variable(name), least, most);
  }
  return *value;
}

}  // namespace coppice::dist
