#include "apps/tasks/predictions.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "apps/cli/settings.h"
#include "apps/run/tables.h"
#include "apps/tasks/classification.h"
#include "autograd/ops/ops.h"
#include "base/text.h"

namespace coppice::app {
namespace {

enum Column { kIsScored, kPrediction, kConfidence, kColumns };

}  // namespace

Predictions::Predictions(Task& task) : cells_(task.test->size() * kColumns) {
  task.step = [this](nn::Module& model, const NamedTensors& batch) {
    return score_logits(logits_.emplace_back(model(batch.at("image"))), batch.at("label"));
  };
}

void Predictions::add(const data::Batch& batch) {
  const std::vector<Variable> shards = std::exchange(logits_, {});
  if (batch.size == 0) return;
  const Variable logits = cat(shards);
  const auto predictions = argmax(logits, 1).value().to_vector<double>();
  const auto confidences = max(softmax(logits, 1), 1).value().to_vector<double>();
  for (int64_t row = 0; row < batch.size; ++row) {
    double* const cells = &cells_[batch.indices[row] * kColumns];
    cells[kIsScored] = 1;
    cells[kPrediction] = predictions[row];
    cells[kConfidence] = confidences[row];
  }
}

// A rank has zeros for the other ranks' images, so a sum completes the table.
std::vector<Prediction> Predictions::collect(dist::ProcessGroup& group) const {
  const Tensor table = Tensor::from(group.runtime(), {std::ssize(cells_)}, cells_);
  group.all_reduce(table);
  const std::vector<double> all = table.to_vector<double>();
  std::vector<Prediction> rows;
  for (int64_t image = 0; image < std::ssize(all) / kColumns; ++image) {
    const double* const cells = &all[image * kColumns];
    if (cells[kIsScored] != 0) {
      rows.push_back({image, std::lround(cells[kPrediction]), cells[kConfidence]});
    }
  }
  return rows;
}

// With this guard, the path means the same.
std::string csv_path(const std::string& path) { return csv_text(path, "./"); }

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
  if (std::getline(std::ifstream(path), first_line) &&
      !(first_line.starts_with("sample,") &&
        first_line.find(",prediction,confidence") != first_line.npos)) {
    refuse_fmt("--predictions: {} holds something other than predictions. Give another name.",
               file);
  }
}

}  // namespace coppice::app
