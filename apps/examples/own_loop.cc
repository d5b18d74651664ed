// A small data-parallel job from end to end, on the library alone: a loader with workers, a
// synchronous batch norm, DDP and Adam.
//
//   own_loop [--devices cpu|0,1,...] [--ranks N] [--epochs N] [--from FILE] [--save FILE]
//
// --from gives "x" [80, 10], "y" [80, 1] and the model's start, in place of random ones.

#include <iostream>

#include "apps/examples/example_main.h"
#include "coppice/data.h"
#include "coppice/dist.h"

using namespace coppice;

namespace {

constexpr int64_t kSamples = 80;
constexpr int64_t kFeatures = 10;
constexpr int64_t kBatchSize = 8;

struct Flags {
  int epochs = 5;
  std::string from;
  std::string save;
};

struct Points : data::Dataset {
  // y is a noisy sum of x, cut off at zero.
  Points() {
    Random random{RandomKey(0)};
    for (int64_t i = 0; i < kSamples; ++i) {
      float total = random.normal();
      for (int64_t j = 0; j < kFeatures; ++j) total += x.emplace_back(random.normal());
      y.push_back(std::max(total / 3, 0.0F));
    }
  }

  int64_t size() const override { return kSamples; }
  std::vector<data::Field> fields() const override {
    return {{.name = "x", .shape = {kFeatures}}, {.name = "y", .shape = {1}}};
  }
  void get(int64_t index, Random&, data::Sample& sample) const override {
    std::copy_n(&x[index * kFeatures], kFeatures, sample.values<float>("x").begin());
    sample.set("y", y[index]);
  }

  std::vector<float> x;
  std::vector<float> y;
};

void start_from(const std::string& path, Runtime& runtime, Points& points, nn::Module& model) {
  NamedTensors file = load_safetensors(runtime, path);
  if (file["x"].shape() != Shape{kSamples, kFeatures} || file["y"].shape() != Shape{kSamples, 1}) {
    refuse_input(path, ": it must hold x [80, 10] and y [80, 1].");
  }
  points.x = file.extract("x").mapped().to_vector<float>();
  points.y = file.extract("y").mapped().to_vector<float>();
  model.load_state_dict(file, path);
}

// What it makes is destroyed in reverse: the loader, then DDP, then the tensors.
void train(const Flags& flags, dist::ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  nn::Sequential model;
  model.append<nn::Linear>(kFeatures, 1);
  model.append<nn::BatchNorm1d>(1);
  model.append<nn::LeakyReLU>(0.3);
  model.initialize(runtime, 0);
  dist::convert_to_sync_batch_norm(model, group);
  const auto points = std::make_shared<Points>();
  if (!flags.from.empty()) start_from(flags.from, runtime, *points, model);

  nn::Adam adam(model.parameters(), {.learning_rate = 1e-3, .beta1 = 0.5, .beta2 = 0.999});
  dist::DataParallel ddp(model, group);
  data::Loader loader(runtime, points, {kBatchSize, group.size(), group.rank()}, {.workers = 2});
  for (int epoch = 1; epoch <= flags.epochs; ++epoch) {
    const Tensor loss_sum = Tensor::zeros(runtime, {});
    loader.start();
    while (const data::Batch* batch = loader.next()) {
      const Variable loss = mse_loss(model(batch->tensors.at("x")), batch->tensors.at("y"));
      loss_sum.add_in_place((loss.detach() * batch->size).value());
      adam.zero_grad();
      ddp.backward(loss, static_cast<double>(batch->size) / kBatchSize);
      adam.step();
    }
    group.all_reduce(loss_sum);
    const double loss = loss_sum.item() / kSamples;
    if (group.rank() == 0) std::cout << "epoch " << epoch << " loss " << loss << '\n';
  }
  if (group.rank() == 0 && !flags.save.empty()) save_safetensors(flags.save, model.state_dict());
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  return example::run(
      argc, argv, {{"--epochs", &flags.epochs}, {"--from", &flags.from}, {"--save", &flags.save}},
      [&](dist::ProcessGroup& group) { train(flags, group); });
}
