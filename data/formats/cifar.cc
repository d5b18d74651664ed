#include "data/formats/cifar.h"

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/text.h"

namespace coppice::data {
namespace {

constexpr int64_t kSide = 32;
constexpr int64_t kChannels = 3;
constexpr int64_t kPlaneBytes = kSide * kSide;
constexpr int64_t kMaxBatchBytes = int64_t{1} << 30;
constexpr int64_t kMaxNamesBytes = 1 << 16;

struct Edition {
  int classes;
  std::string subfolder;
  std::vector<std::string> train;
  std::string test;
  std::string names;
};

std::vector<Edition> editions() {
  return {{10,
           "cifar-10-batches-bin/",
           {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
            "data_batch_5.bin"},
           "test_batch.bin",
           "batches.meta.txt"},
          {100, "cifar-100-binary/", {"train.bin"}, "test.bin", "fine_label_names.txt"}};
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// Empty unless the file is there and has a name for each class.
std::vector<std::string> read_names(const std::string& path, int classes) {
  if (!is_file(path)) return {};
  std::istringstream text(read_file(path, kMaxNamesBytes));
  std::vector<std::string> names;
  for (std::string name; text >> name;) names.push_back(name);
  if (std::ssize(names) != classes) names.clear();
  return names;
}

IdxSplit read_batches(const std::string& home, const std::vector<std::string>& files, int classes) {
  IdxSplit split;
  for (const std::string& file : files) {
    if (!is_file(home + file)) {
      refuse_fmt("{}{}: is missing from CIFAR-{}. Unpack its archive again.", home, file, classes);
    }
    append_cifar_batch(home + file, read_file(home + file, kMaxBatchBytes), classes, split);
  }
  return split;
}

ImageSplits read_edition(const std::string& home, const Edition& edition) {
  IdxSplit train = read_batches(home, edition.train, edition.classes);
  IdxSplit test = read_batches(home, {edition.test}, edition.classes);
  ImageSplits splits = make_idx_splits(std::move(train), std::move(test), edition.classes);
  splits.class_names = read_names(home + edition.names, edition.classes);
  splits.description =
      fmt::format("CIFAR-{} in {}", edition.classes, home.substr(0, home.size() - 1));
  return splits;
}

}  // namespace

std::optional<ImageSplits> open_cifar(const std::string& folder) {
  const std::string root = folder.ends_with('/') ? folder : folder + '/';
  for (const bool is_below : {false, true}) {
    for (const Edition& edition : editions()) {
      const std::string home = is_below ? root + edition.subfolder : root;
      const auto is_here = [&](const std::string& file) { return is_file(home + file); };
      if (std::ranges::any_of(edition.train, is_here) || is_here(edition.test)) {
        return read_edition(home, edition);
      }
    }
  }
  for (const char* pickle :
       {"data_batch_1", "cifar-10-batches-py/data_batch_1", "train", "cifar-100-python/train"}) {
    if (!is_file(root + pickle)) continue;
    refuse_fmt(
        "{}{}: is from CIFAR's Python version, which is pickled. Download the binary version: "
        "cifar-10-binary.tar.gz or cifar-100-binary.tar.gz.",
        root, pickle);
  }
  return std::nullopt;
}

void append_cifar_batch(const std::string& name, std::string_view file, int classes,
                        IdxSplit& split) {
  const int64_t label_bytes = classes == 10 ? 1 : 2;
  const int64_t record_bytes = label_bytes + kChannels * kPlaneBytes;
  if (file.empty() || file.size() % record_bytes != 0) {
    refuse_fmt(
        "{}: is truncated, or is not a batch of CIFAR-{}: its {} bytes are not whole records of "
        "{}. Download the binary version again.",
        name, classes, with_commas(std::ssize(file)), with_commas(record_bytes));
  }
  std::string& pixels = split.images.elements;
  int64_t filled = std::ssize(pixels);
  pixels.resize(filled + std::ssize(file) / record_bytes * kChannels * kPlaneBytes);
  for (int64_t start = 0; start < std::ssize(file); start += record_bytes) {
    const char* const planes = file.data() + start + label_bytes;
    const int label = static_cast<uint8_t>(planes[-1]);
    if (label >= classes) {
      refuse_fmt("{}: record {} has the label {}, and CIFAR-{}'s end at {}. Download it again.",
                 name, start / record_bytes, label, classes, classes - 1);
    }
    split.labels.elements += static_cast<char>(label);
    for (int64_t i = 0; i < kPlaneBytes; ++i) {
      for (int64_t plane = 0; plane < kChannels; ++plane) {
        pixels[filled++] = planes[plane * kPlaneBytes + i];
      }
    }
  }
  const int64_t count = std::ssize(split.labels.elements);
  split.images.name = split.labels.name = name;
  split.images.shape = {count, kSide, kSide, kChannels};
  split.labels.shape = {count};
}

}  // namespace coppice::data
