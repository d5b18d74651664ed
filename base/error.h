#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "base/text.h"

namespace coppice {

// Every failure that Coppice reports. The message starts with what failed (an op, a file, a flag),
// and gives the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The user's flags or files are at fault. Commands exit with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat_text(parts...));
}

template <class... Parts>
[[noreturn]] void refuse_input(const Parts&... parts) {
  throw InputError(concat_text(parts...));
}

// The system's words for an errno value.
std::string system_message(int error_number);

// For destructors, which must not throw: prints what `close` throws to stderr.
void close_quietly(const std::function<void()>& close) noexcept;

}  // namespace coppice
