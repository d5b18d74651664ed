#include "apps/commands/predictions.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <utility>

#include "apps/options/settings.h"
#include "apps/output/csv.h"
#include "autograd/ops/ops.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr std::string_view kCsvHeading = "sample,label,prediction,confidence";

enum Column { kIsScored, kPrediction, kConfidence, kColumns };

// With this guard, the path means the same.
std::string csv_path(const std::string& path) { return csv_text(path, "./"); }

}  // namespace

Predictions::Predictions(std::shared_ptr<const data::ImageSource> images)
    : images_(std::move(images)), cells_(images_->size() * kColumns) {}

void Predictions::add(const data::Batch& batch, const Variable& logits) {
  const auto predictions = argmax(logits, 1).value().to_vector<double>();
  const auto confidences = max(softmax(logits, 1), 1).value().to_vector<double>();
  for (int64_t row = 0; row < batch.size; ++row) {
    double* const cells = &cells_[batch.indices[row] * kColumns];
    cells[kIsScored] = 1;
    cells[kPrediction] = predictions[row];
    cells[kConfidence] = confidences[row];
  }
}

std::string Predictions::csv(dist::ProcessGroup& group) const {
  const Tensor table = Tensor::from(group.runtime(), {std::ssize(cells_)}, cells_);
  group.all_reduce(table);
  const std::vector<double> all = table.to_vector<double>();
  std::string text = fmt::format("{}\n", kCsvHeading);
  for (int64_t index = 0; index < images_->size(); ++index) {
    const double* const cells = &all[index * kColumns];
    if (cells[kIsScored] == 0) continue;
    text += fmt::format("{},{},{},{:.6f}\n", csv_path(images_->name(index)), images_->label(index),
                        std::lround(cells[kPrediction]), cells[kConfidence]);
  }
  return text;
}

void check_predictions_path(const std::string& file) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path path = fs::absolute(file);
  const bool is_special = fs::exists(path, error) && !fs::is_regular_file(path, error);
  if (is_special || !fs::is_directory(path.parent_path(), error) ||
      access(path.parent_path().c_str(), W_OK) != 0) {
    refuse_fmt(
        "--predictions: cannot write the file {}. Give a file's name in a folder that exists and "
        "is writable.",
        file);
  }
  if (const std::string ending = lower_case(path.extension());
      ending != ".csv" && ending != ".txt" && !ending.empty()) {
    refuse_fmt("--predictions: {} would hold CSV, whatever its name says. End the name in .csv.",
               file);
  }
  std::string first_line;
  if (std::getline(std::ifstream(path), first_line) && !first_line.starts_with(kCsvHeading)) {
    refuse_fmt("--predictions: {} holds something other than predictions. Give another name.",
               file);
  }
}

}  // namespace coppice::app
