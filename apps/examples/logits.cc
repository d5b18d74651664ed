// Inference with the library alone: a model's logits for images that are already tensors.
//
//   logits MODEL WEIGHTS INPUT OUTPUT
//
// MODEL is vit_b_16, or a ResNet's depth. The files are safetensors. INPUT holds `images` [N, C, H,
// W], and OUTPUT gets `logits`.

#include <cstdio>
#include <cstdlib>

#include "coppice/nn.h"

namespace coppice {
namespace {

Tensor tensor_in(const LazyTensors& file, const std::string& name, int rank, const char* path) {
  if (!file.contains(name) || file.at(name).shape.rank() != rank) {
    refuse_input(path, ": has no tensor '", name, "' with ", rank, " axes");
  }
  return file.at(name).get();
}

void write_logits(const char* name, const char* weights, const char* input, const char* output) {
  Runtime runtime(cpu_device());
  const bool is_vit = std::string_view(name) == "vit_b_16";
  const LazyTensors state = nn::with_torchvision_names(open_safetensors(runtime, weights), weights);
  const Tensor images = tensor_in(open_safetensors(runtime, input), "images", 4, input);
  const int64_t classes =
      tensor_in(state, is_vit ? "heads.head.weight" : "fc.weight", 2, weights).size(0);
  const nn::ModelSpec spec{images.size(1), images.size(2), images.size(3), classes};
  const auto model =
      is_vit ? nn::vit_b_16(spec) : nn::resnet(spec, nn::resnet_config(std::atoi(name)));
  model->initialize(runtime, 0);
  nn::load_weights(*model, state, weights);
  model->eval();
  const NoGrad no_grad(runtime);
  save_safetensors(output, {{"logits", (*model)(images).value()}});
}

}  // namespace
}  // namespace coppice

int main(int argc, char** argv) {
  try {
    if (argc != 5) coppice::refuse_input("give MODEL WEIGHTS INPUT OUTPUT");
    coppice::write_logits(argv[1], argv[2], argv[3], argv[4]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "logits: %s\n", error.what());
    return 1;
  }
}
