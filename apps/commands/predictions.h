#pragma once

#include <memory>
#include <string>
#include <vector>

#include "autograd/variable.h"
#include "data/image_source.h"
#include "data/loader.h"
#include "dist/process_group.h"

namespace coppice::app {

// Each image's name, label, prediction and confidence. A rank fills in its own images and leaves
// zeros for the rest, so a sum over the ranks completes the table.
class Predictions {
 public:
  explicit Predictions(std::shared_ptr<const data::ImageSource> images);

  void add(const data::Batch& batch, const Variable& logits);
  // A collective. An image that was skipped has no row.
  std::string csv(dist::ProcessGroup& group) const;

 private:
  std::shared_ptr<const data::ImageSource> images_;
  std::vector<double> cells_;
};

// Throws InputError unless the file can be written, and is new or holds predictions.
void check_predictions_path(const std::string& file);

}  // namespace coppice::app
