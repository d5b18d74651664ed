#include <algorithm>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/pack_layout.h"
#include "data/formats/pack_reader.h"
#include "tests/data/formats/samples.h"
#include "tests/fuzz/fuzz_target.h"

namespace coppice::fuzz {
namespace {

using namespace data;

// Makes every checksum right, as a faulty writer would.
void seal(std::string& file) {
  const std::string_view bytes = file;
  if (file.size() < sizeof(PackHeader)) return;
  auto header = load_part<PackHeader>(file);
  if (header.index_offset > file.size()) return;
  const std::string_view index = bytes.substr(header.index_offset, header.index_bytes);
  if (index.size() < sizeof(PackSummary)) return;
  const auto summary = load_part<PackSummary>(index);
  const uint64_t entries = std::min<uint64_t>(summary.train_images + summary.test_images,
                                              (index.size() - sizeof summary) / sizeof(PackEntry));
  for (uint64_t i = 0; i < entries; ++i) {
    const size_t at = header.index_offset + sizeof summary + i * sizeof(PackEntry);
    auto entry = load_part<PackEntry>(bytes.substr(at));
    if (entry.offset <= file.size()) {
      entry.crc32 = record_checksum(bytes.substr(entry.offset, entry.bytes));
    }
    std::ranges::copy(stored_form(entry), &file[at]);
  }
  std::ranges::copy(sha256(index), header.index_sha256.begin());
  std::ranges::copy(stored_form(header), file.begin());
}

}  // namespace

std::vector<std::string> seeds() {
  return {'\1' + test::image_fixture("version1.pack"),
          '\1' + test::image_fixture("version1_raw.pack")};
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  std::string bytes(input);
  if (mode % 2 == 1) seal(bytes);
  // ASan does not watch a mapping, so the same bytes are read from the heap first.
  const std::vector<char> exact(bytes.begin(), bytes.end());
  const PackIndex index("pack", {exact.data(), exact.size()});
  for (int64_t i = 0; i < index.size(); ++i) {
    const PackEntry entry = index.entry(i);
    if (entry.offset > exact.size() || entry.bytes > exact.size() - entry.offset ||
        index.name(entry).size() != entry.name_bytes) {
      fail_fmt("entry {} points outside the file", i);
    }
  }
  use_splits(open_pack(FileInMemory(bytes).path(), Ledger()), mode);
}

}  // namespace coppice::fuzz
