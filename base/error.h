#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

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

namespace internal {

std::string decimal(double value);

template <class Part>
std::string text_of(const Part& part) {
  if constexpr (std::is_same_v<Part, char> || std::is_convertible_v<Part, std::string_view>) {
    return std::string() += part;
  } else if constexpr (std::is_integral_v<Part>) {
    return std::to_string(part);
  } else if constexpr (std::is_floating_point_v<Part>) {
    return decimal(part);
  } else if constexpr (requires { part.native(); }) {
    return part.native();
  } else {
    return to_string(part);
  }
}

}  // namespace internal

// These join strings, numbers, paths and anything that has a to_string(), so that an app needs no
// formatting library.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error((std::string() + ... + internal::text_of(parts)));
}

template <class... Parts>
[[noreturn]] void refuse_input(const Parts&... parts) {
  throw InputError((std::string() + ... + internal::text_of(parts)));
}

// The system's words for an errno value.
std::string system_message(int error_number);

// For destructors, which must not throw: prints what `close` throws to stderr.
void close_quietly(const std::function<void()>& close) noexcept;

}  // namespace coppice
