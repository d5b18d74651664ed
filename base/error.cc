#include "base/error.h"

#include <cstdio>
#include <system_error>

#include "base/text.h"

namespace coppice {

std::string internal::decimal(double value) { return shortest_decimal(value); }

std::string system_message(int error_number) {
  return std::generic_category().message(error_number);
}

void close_quietly(const std::function<void()>& close) noexcept {
  try {
    close();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "coppice: while closing: %s\n", error.what());
  }
}

}  // namespace coppice
