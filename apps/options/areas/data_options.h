#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::app {

// Which images are read.
struct DataArea {
  std::string data;
  std::string classes;
  std::optional<double> val_fraction;
  std::optional<int64_t> train_limit;
  std::optional<int64_t> eval_limit;
  std::string predictions;

  std::string pack_file;
  std::string records = "auto";
  int64_t max_side = 512;
  int64_t quality = 90;
};

}  // namespace coppice::app
