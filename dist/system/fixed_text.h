#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

namespace coppice::dist {

// Text of at most N bytes that can lie in a mapped file. Writing is safe in a signal handler, and
// reading is safe whatever the bytes are.
template <size_t N>
struct FixedText {
  void set(std::string_view text) {
    const size_t count = text.copy(letters, N);
    if (count < N) letters[count] = '\0';
  }
  void append(std::string_view text) {
    const size_t used = view().size();
    const size_t count = used + text.copy(letters + used, N - used);
    if (count < N) letters[count] = '\0';
  }
  std::string_view view() const { return {letters, strnlen(letters, N)}; }

  char letters[N] = {};
};

}  // namespace coppice::dist
