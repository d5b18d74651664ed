#pragma once

#include <cstdlib>
#include <map>
#include <string>
#include <utility>

namespace coppice::test {

using Variables = std::map<std::string, std::string>;

inline Variables operator+(Variables base, const Variables& more) {
  for (const auto& [name, value] : more) base[name] = value;
  return base;
}

// Sets environment variables while it lives.
class ScopedVariables {
 public:
  explicit ScopedVariables(Variables variables) : variables_(std::move(variables)) {
    for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  }
  ScopedVariables(const ScopedVariables&) = delete;
  ScopedVariables& operator=(const ScopedVariables&) = delete;
  ~ScopedVariables() {
    for (const auto& [name, value] : variables_) unsetenv(name.c_str());
  }

 private:
  Variables variables_;
};

}  // namespace coppice::test
