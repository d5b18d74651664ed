// A task of one's own, on Coppice's trainer: it prunes a regression model, on any number of ranks.
//
//   ./bazelw run //apps/examples:regression -- prune [--data FILE]
//
// The file is safetensors, with "x" [N, features] and "y" [N, 1]. Its last fifth is the test set.

#include <cmath>
#include <numbers>

#include "coppice/app.h"

using namespace coppice;

namespace {

struct Table {
  int64_t features = 10;
  std::vector<float> x;
  std::vector<float> y;
};

// Friedman's first problem (1991), scaled by a tenth. Half of the inputs have no bearing on y.
Table friedman(int64_t rows) {
  Table table;
  Random random{RandomKey(0)};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < table.features; ++i) table.x.push_back(random.uniform());
    const float* x = &table.x[row * table.features];
    table.y.push_back(std::sin(std::numbers::pi_v<float> * x[0] * x[1]) +
                      2 * (x[2] - 0.5F) * (x[2] - 0.5F) + x[3] + x[4] / 2 + random.normal() / 10);
  }
  return table;
}

Table read_table(const std::string& path) {
  Runtime runtime(cpu_device());
  NamedTensors file = load_safetensors(runtime, path);
  if (file["x"].rank() != 2 || file["y"].shape() != Shape{file["x"].size(0), 1}) {
    refuse_input(path, ": it must hold x [N, features] and y [N, 1].");
  }
  return {file["x"].size(1), file["x"].to_vector<float>(), file["y"].to_vector<float>()};
}

class Rows : public data::Dataset {
 public:
  Rows(std::shared_ptr<const Table> table, Range rows) : table_(std::move(table)), rows_(rows) {}

  int64_t size() const override { return rows_.size(); }
  std::vector<data::Field> fields() const override {
    return {{.name = "x", .shape = {table_->features}}, {.name = "y", .shape = {1}}};
  }
  void get(int64_t index, Random&, data::Sample& sample) const override {
    const int64_t row = rows_.begin + index;
    std::copy_n(&table_->x[row * table_->features], table_->features,
                sample.values<float>("x").begin());
    sample.set("y", table_->y[row]);
  }

 private:
  std::shared_ptr<const Table> table_;
  Range rows_;
};

std::unique_ptr<nn::Module> perceptron(int64_t features) {
  auto model = std::make_unique<nn::Sequential>();
  model->append<nn::Linear>(features, 64);
  model->append<nn::ReLU>();
  model->append<nn::Linear>(64, 64);
  model->append<nn::ReLU>();
  model->append<nn::Linear>(64, 1);
  return model;
}

StepOutput step(nn::Module& model, const NamedTensors& batch) {
  const Variable error = model(batch.at("x")) - batch.at("y");
  return {.loss = error * error, .metrics = {abs(error)}};
}

Task regression(const std::string& path) {
  const auto table = std::make_shared<Table>(path.empty() ? friedman(5000) : read_table(path));
  const int64_t rows = std::ssize(table->y);
  return {.name = "regression",
          .train = std::make_shared<Rows>(table, Range{0, rows - rows / 5}),
          .test = std::make_shared<Rows>(table, Range{rows - rows / 5, rows}),
          .model = [table] { return perceptron(table->features); },
          .step = step,
          .metrics = {{"mae"}}};
}

}  // namespace

int main(int argc, char** argv) {
  return run_app(argc, argv,
                 {.defaults = {"--optimizer=adam", "--lr=0.01", "--epochs=10", "--rate=0.4"},
                  .task = regression});
}
