#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tensor/runtime.h"
#include "tensor/safetensors.h"
#include "tests/fuzz/fuzz_target.h"

// With an odd mode the input is as with_header_length() takes it.
namespace coppice::fuzz {

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  for (const auto& [dtype, size] : std::map<std::string, int>{{"BOOL", 1},
                                                              {"U8", 1},
                                                              {"I8", 1},
                                                              {"I16", 2},
                                                              {"F16", 2},
                                                              {"BF16", 2},
                                                              {"I32", 4},
                                                              {"F32", 4},
                                                              {"I64", 8},
                                                              {"F64", 8}}) {
    const std::string input = fmt::format(
        "{{\"__metadata__\":{{\"coppice_format\":\"1\"}},\"a\":{{\"dtype\":\"{}\",\"shape\":[2,3],"
        "\"data_offsets\":[0,{}]}},\"b\":{{\"dtype\":\"F32\",\"shape\":[0,7],\"data_offsets\":[0,0]"
        "}}}}\n{}",
        dtype, 6 * size, std::string(6 * size, '\1'));
    inputs.push_back('\1' + input);
    inputs.push_back('\0' + with_header_length(input));
  }
  return inputs;
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  const FileInMemory file(mode % 2 == 1 ? with_header_length(input) : std::string(input));
  Runtime runtime(reference_device());
  for (const auto& [name, tensor] : load_safetensors(runtime, file.path())) {
    if (std::ssize(tensor.to_vector<double>()) != tensor.shape().count()) {
      fail_fmt("{}: lost elements", name);
    }
  }
}

}  // namespace coppice::fuzz
