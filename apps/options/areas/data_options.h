#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::app {

// Which images are read.
struct DataArea {
  std::string data;
  std::optional<int64_t> train_limit;
  std::optional<int64_t> eval_limit;
  std::string predictions;
};

}  // namespace coppice::app
