#include "data/formats/image_file.h"
#include "data/formats/pack_layout.h"
#include "tests/data/formats/samples.h"
#include "tests/fuzz/fuzz_target.h"

// Image files. The libraries are not instrumented, so for their formats this is about how we call
// them.
namespace coppice::fuzz {
namespace {

// A chunk is its length, its type, its content, and a CRC-32 of the last two.
void seal_png(std::string& file) {
  for (size_t at = 8; at + 12 <= file.size();) {
    const size_t length = __builtin_bswap32(data::load_part<uint32_t>(file.substr(at, 4)));
    if (at + length + 12 > file.size()) return;
    const uint32_t crc = __builtin_bswap32(data::record_checksum(file.substr(at + 4, length + 4)));
    file.replace(at + length + 8, 4, data::stored_form(crc));
    at += length + 12;
  }
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  for (const std::string& name : test::image_fixture_names()) {
    inputs.push_back('\1' + test::image_fixture(name));
  }
  return inputs;
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  std::string file(input);
  if (mode % 2 == 1 && data::is_png(data::bytes_of(file))) seal_png(file);
  std::vector<uint8_t> pixels;
  use_view(data::decode_image("image", data::bytes_of(file), region_chosen_by(mode), pixels));
}

}  // namespace coppice::fuzz
