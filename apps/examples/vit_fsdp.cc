// A Vision Transformer under FSDP, on the library alone: a unit and an activation checkpoint for
// each encoder block, Adadelta, and a loader that fills pinned buffers ahead of time.
//
//   vit_fsdp [--devices cpu|0,1,...] [--ranks N] [--model small|vit_b_16] [--precision fp32|bf16]
//            [--epochs N] [--from FILE] [--save FILE] [--run training|loader]
//
// --run loader only reads the data, in batches of 512 with eight workers.

#include <iostream>

#include "apps/examples/example_main.h"
#include "coppice/data.h"
#include "coppice/dist.h"

using namespace coppice;

namespace {

constexpr int64_t kClasses = 4;

struct Flags {
  std::string model = "small";
  std::string precision = "fp32";
  std::string run = "training";
  int epochs = 3;
  std::string from;
  std::string save;
};

// A pattern that differs for each image, with one bright band whose place is the label.
class Bands : public data::Dataset {
 public:
  Bands(int64_t count, int64_t side) : count_(count), side_(side) {}

  int64_t size() const override { return count_; }
  std::vector<data::Field> fields() const override {
    return {{"image", DType::kFloat32, {3, side_, side_}, Layout::kChannelsLast},
            {"label", DType::kInt64}};
  }
  void get(int64_t index, Random&, data::Sample& sample) const override {
    const int64_t label = index % kClasses;
    const std::span<float> pixels = sample.values<float>("image");
    const int64_t count = std::ssize(pixels);
    for (int64_t i = 0; i < count; ++i) {
      const bool is_bright = i * kClasses / count == label;
      pixels[i] = static_cast<float>((i + 1) * (index + 7) % 61) / 64 + (is_bright ? 0.5F : -0.5F);
    }
    sample.set("label", label);
  }

 private:
  int64_t count_;
  int64_t side_;
};

void read_alone(int64_t side, dist::ProcessGroup& group) {
  constexpr int64_t kBatchSize = 512;
  data::Loader loader(group.runtime(), std::make_shared<Bands>(8 * kBatchSize, side),
                      {kBatchSize, group.size(), group.rank()}, {.workers = 8});
  const Tensor counts = Tensor::zeros(group.runtime(), {2}, {DType::kInt64});
  loader.start({.shuffle = true});
  while (const data::Batch* batch = loader.next()) {
    const Variable labels = batch->tensors.at("label");
    counts.add_in_place(stack({sum(labels >= 0), sum(labels)}).value());
  }
  group.all_reduce(counts);
  const std::vector<int64_t> totals = counts.to_vector<int64_t>();
  if (group.rank() != 0) return;
  std::cout << "read " << totals[0] << " samples, whose labels add up to " << totals[1] << '\n';
}

// What it makes is destroyed in reverse: the loader, the optimiser, FSDP, and then the model.
void train(const Flags& flags, int64_t side, dist::ProcessGroup& group) {
  constexpr int64_t kSamples = 26;  // The last batch has two, so some ranks may have none.
  constexpr int64_t kBatchSize = 8;
  Runtime& runtime = group.runtime();
  const DType precision = flags.precision == "bf16" ? DType::kBFloat16 : DType::kFloat32;

  // So far the model is only declared. Each rank draws just its own slices of the weights.
  const nn::ModelSpec spec{3, side, side, kClasses};
  const auto model = side == 224 ? nn::vit_b_16(spec) : nn::vit(spec, {4, 2, 2, 16, 24});
  for (nn::Module* block : nn::modules_of_type<nn::EncoderBlock>(*model)) {
    block->checkpoint_activations();
  }
  dist::Fsdp fsdp(
      *model, group,
      {.units = nn::modules_of_type<nn::EncoderBlock>, .parameter_precision = precision});
  if (!flags.from.empty()) {
    nn::load_weights(*model, open_safetensors(runtime, flags.from), flags.from);
  }

  nn::Adadelta adadelta(model->parameters());
  data::Loader loader(runtime, std::make_shared<Bands>(kSamples, side),
                      {kBatchSize, group.size(), group.rank()}, {.workers = 2, .prefetch = 2});
  const Autocast autocast(runtime, precision);
  for (int epoch = 1; epoch <= flags.epochs; ++epoch) {
    const Tensor loss_sum = Tensor::zeros(runtime, {});
    loader.start();
    while (const data::Batch* batch = loader.next()) {
      const Variable loss =
          cross_entropy((*model)(batch->tensors.at("image")), batch->tensors.at("label"));
      loss_sum.add_in_place((loss.detach() * batch->size).value());
      adadelta.zero_grad();
      fsdp.backward(loss,
                    static_cast<double>(batch->size) / static_cast<double>(batch->global_size));
      adadelta.step();
    }
    group.all_reduce(loss_sum);
    const double loss = loss_sum.item() / kSamples;
    if (group.rank() == 0) std::cout << "epoch " << epoch << " loss " << loss << std::endl;
  }
  if (!flags.save.empty()) dist::save_whole(flags.save, model->state_dict(), *model, group);
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  const std::vector<example::Flag> table = {
      {.name = "--model", .value = &flags.model, .choices = {"small", "vit_b_16"}},
      {.name = "--precision", .value = &flags.precision, .choices = {"fp32", "bf16"}},
      {.name = "--run", .value = &flags.run, .choices = {"training", "loader"}},
      {"--epochs", &flags.epochs},
      {"--from", &flags.from},
      {"--save", &flags.save}};
  return example::run(argc, argv, table, [&](dist::ProcessGroup& group) {
    const int64_t side = flags.model == "small" ? 16 : 224;
    if (flags.run == "loader") return read_alone(side, group);
    train(flags, side, group);
  });
}
