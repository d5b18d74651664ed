#pragma once

#include <driver_types.h>

#include <string>
#include <type_traits>
#include <utility>

namespace coppice::stand_in {

std::string AddressText(const void* address);

template <typename Part>
void AppendText(std::string& text, const Part& part) {
  if constexpr (std::is_convertible_v<Part, std::string>) {
    text += part;
  } else if constexpr (std::is_pointer_v<Part>) {
    text += AddressText(part);
  } else {
    text += std::to_string(part);
  }
}

template <typename... Parts>
std::string Text(const Parts&... parts) {
  std::string text;
  (AppendText(text, parts), ...);
  return text;
}

// Thrown inside an entry point, and turned into its status by Enter().
struct Refusal {
  int status;
  bool from_runtime;  // The status is a cudaError_t, which a library has to translate.
  bool is_violation;
  std::string why;
};

// The caller broke a rule. That is recorded, whatever the caller does with the status.
template <typename Status, typename... Parts>
[[noreturn]] void Refuse(Status status, const Parts&... why) {
  throw Refusal{status, std::is_same_v<Status, cudaError_t>, true, Text(why...)};
}

// A failure that correct code can meet, such as a full device.
template <typename Status, typename... Parts>
[[noreturn]] void Fail(Status status, const Parts&... why) {
  throw Refusal{status, std::is_same_v<Status, cudaError_t>, false, Text(why...)};
}

// What a pointer argument points to.
template <typename Value>
Value& Required(Value* pointer) {
  if (pointer == nullptr) Refuse(cudaErrorInvalidValue, "a required pointer is null");
  return *pointer;
}

// For what leaves the stand-in itself unable to go on.
[[noreturn]] void Die(const std::string& why);

}  // namespace coppice::stand_in
