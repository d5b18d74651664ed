#include <cstring>

#include "apps/run/checkpoint_format.h"
#include "tensor/reference/reference.h"
#include "tensor/runtime.h"
#include "tests/fuzz/fuzz_target.h"

// With an odd mode the input is as with_header_length() takes it, and the checksum is made right.
namespace coppice::fuzz {
namespace {

NamedTensors model_state(Runtime& runtime) {
  return {{"weight", Tensor::full(runtime, {4, 16}, 0.5)},
          {"count", Tensor::full(runtime, {}, 7, {DType::kInt64})}};
}

}  // namespace

std::vector<std::string> seeds() {
  Runtime runtime(reference_device());
  const std::string file = app::encode_checkpoint(
      {"lr = 0.1\n", "checksum", 2}, {.at = {1, 2, 3}, .levels = {{}}}, model_state(runtime));
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return {'\0' + file, '\1' + file.substr(sizeof length).insert(length, "\n")};
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  std::string bytes(input);
  if (mode % 2 == 1) {
    bytes = with_header_length(input);
    app::seal_checkpoint(bytes);
  }
  const app::Checkpoint checkpoint = app::parse_checkpoint("checkpoint", bytes);
  Runtime runtime(reference_device());
  const NamedTensors tensors = model_state(runtime);
  checkpoint.restore(tensors);
  app::parse_checkpoint("copy",
                        app::encode_checkpoint(checkpoint.origin, checkpoint.state, tensors));
}

}  // namespace coppice::fuzz
