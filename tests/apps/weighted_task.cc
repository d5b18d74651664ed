// A task whose loss has class weights and ignored labels. $VARIANT leaves its `loss_weight` out.

#include <cmath>
#include <cstdlib>

#include "coppice/app.h"

namespace coppice::test {
namespace {

constexpr int64_t kClasses = 3;
constexpr int64_t kIgnored = 255;

// Half have no label, so that some shards have nothing to count.
struct Points : data::Dataset {
  int64_t size() const override { return 23; }
  std::vector<data::Field> fields() const override {
    return {{.name = "x", .shape = {4}}, {"label", DType::kInt64}};
  }
  void get(int64_t index, Random&, data::Sample& sample) const override {
    int64_t place = index;
    for (float& x : sample.values<float>("x")) x = std::sin(static_cast<float>(place += 100));
    sample.set("label", index % 8 < 4 ? kIgnored : index % kClasses);
  }
};

StepOutput step(nn::Module& model, const NamedTensors& batch) {
  const Variable logits = model(batch.at("x"));
  const Variable weights = arange(logits.runtime(), 0.5, 6, 2);
  return {.loss = cross_entropy(logits, batch.at("label"),
                                {.weight = weights, .ignore_index = kIgnored}),
          .logits = logits};
}

Variable weight_of_labels(const NamedTensors& batch) {
  const Variable labels = batch.at("label");
  return where(equal(labels, kIgnored), 0, 0.5 + 2 * labels);
}

Task task(const std::string&) {
  Task points{"points", std::make_shared<Points>(), std::make_shared<Points>(),
              [] { return std::make_unique<nn::Linear>(4, kClasses); }, step};
  if (std::getenv("VARIANT") == nullptr) points.loss_weight = weight_of_labels;
  return points;
}

}  // namespace
}  // namespace coppice::test

int main(int argc, char** argv) {
  return coppice::run_app(argc, argv, {.task = coppice::test::task});
}
