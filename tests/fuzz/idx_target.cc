#include "base/text.h"
#include "data/formats/idx.h"
#include "tests/data/formats/samples.h"
#include "tests/fuzz/fuzz_target.h"

// The input is four files with a separator between them. An odd mode gzips each, so that changed
// content gets past gzip's checksum.
namespace coppice::fuzz {
namespace {

constexpr std::string_view kSeparator = "<>";

data::IdxArray take_array(std::string_view& input, bool gzips) {
  const std::string file(input.substr(0, input.find(kSeparator)));
  input.remove_prefix(std::min(file.size() + kSeparator.size(), input.size()));
  return data::parse_idx("file", gzips ? test::gzip(file) : file);
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string grey = test::idx({2, 3, 4}, std::vector<uint8_t>(24, 7));
  const std::string colour = test::idx({2, 2, 2, 3}, std::vector<uint8_t>(24, 200));
  const std::string labels = test::idx({2}, {0, 5});
  const std::string table = test::idx({2, 1}, {0, 0, 0, 1, 0, 0, 0, 5}).replace(2, 1, "\x0c");
  const std::string members = test::gzip(grey.substr(0, 9)) + test::gzip(grey.substr(9));
  return {'\0' + join({grey, labels, members, test::gzip(labels)}, kSeparator),
          '\1' + join({colour, labels, colour, table}, kSeparator)};
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  const bool gzips = mode % 2 == 1;
  data::IdxSplit train{take_array(input, gzips), take_array(input, gzips)};
  data::IdxSplit test{take_array(input, gzips), take_array(input, gzips)};
  use_splits(data::make_idx_splits(std::move(train), std::move(test)), mode);
}

}  // namespace coppice::fuzz
