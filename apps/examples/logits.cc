// Inference with the library alone: a ResNet's logits for images that are already tensors.
//
//   logits DEPTH WEIGHTS INPUT OUTPUT
//
// The files are safetensors. INPUT holds `images` [N, C, H, W], and OUTPUT gets `logits`.

#include <cstdio>
#include <cstdlib>

#include "autograd/modes.h"
#include "base/error.h"
#include "nn/models/resnet.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice {
namespace {

Tensor tensor_in(const NamedTensors& file, const std::string& name, int rank, const char* path) {
  if (!file.contains(name) || file.at(name).rank() != rank) {
    refuse_input(path, ": has no tensor '", name, "' with ", rank, " axes");
  }
  return file.at(name);
}

void write_logits(int depth, const char* weights, const char* input, const char* output) {
  Runtime runtime(cpu_device());
  const NamedTensors state = load_safetensors(runtime, weights);
  const Tensor images = tensor_in(load_safetensors(runtime, input), "images", 4, input);
  const int64_t classes = tensor_in(state, "fc.weight", 2, weights).size(0);
  const auto model = nn::resnet({images.size(1), images.size(2), images.size(3), classes},
                                nn::resnet_config(depth));
  model->initialize(runtime, 0);
  model->load_state_dict(state, weights);
  model->eval();
  const NoGrad no_grad(runtime);
  save_safetensors(output, {{"logits", (*model)(images).value()}});
}

}  // namespace
}  // namespace coppice

int main(int argc, char** argv) {
  try {
    if (argc != 5) coppice::refuse_input("give DEPTH WEIGHTS INPUT OUTPUT");
    coppice::write_logits(std::atoi(argv[1]), argv[2], argv[3], argv[4]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "logits: %s\n", error.what());
    return 1;
  }
}
