#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace coppice {

// Keeps empty parts, so there is always one more part than there are separators.
inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

}  // namespace coppice
