#include "base/text.h"
#include "nn/io/torch_file.h"
#include "nn/io/zip_file.h"
#include "tensor/reference/reference.h"
#include "tensor/runtime.h"
#include "tests/fuzz/fuzz_target.h"

// With an odd mode the input is the pickle alone, since few mutations would keep its CRC right.
namespace coppice::fuzz {
namespace {

std::string zip_around(std::string_view pickle) {
  std::map<std::string, std::string> records = {{"a/data.pkl", std::string(pickle)}};
  for (int key = 0; key < 24; ++key) records[fmt::format("a/data/{}", key)].resize(1200, '\1');
  return nn::zip_of(records);
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string folder = "tests/fixtures/checkpoints/";
  const auto pickle_of = [&](const std::string& name, const std::string& ending) {
    return '\1' + nn::open_zip(folder + name + ending).at(name + "/data.pkl").read(0, 1 << 20);
  };
  return {'\0' + read_file(folder + "legacy.pth", 1 << 20),
          '\0' + read_file(folder + "elements.pth", 1 << 20), pickle_of("elements", ".pth"),
          pickle_of("module", ".pt")};
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  const FileInMemory file(mode % 2 == 1 ? zip_around(input) : std::string(input));
  if (!nn::is_torch_file(file.path())) refuse_input("another format");
  nn::card_in_torch_file(file.path());
  nn::settings_in_torch_file(file.path());
  Runtime runtime(reference_device());
  for (const auto& [place, dict] : nn::open_torch_file(runtime, file.path())) {
    for (const auto& [name, stored] : dict.tensors) {
      const Tensor tensor = stored.get();
      if (tensor.shape() != stored.shape || tensor.dtype() != stored.dtype) {
        fail_fmt("{}: is not as it was announced", name);
      }
    }
  }
}

}  // namespace coppice::fuzz
