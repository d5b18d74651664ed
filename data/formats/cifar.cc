#include "data/formats/cifar.h"

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/pickle.h"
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
  std::string subfolder;  // Where it is taken from without regard to what lies beside it.
  std::vector<std::string> train;
  std::string test;
  std::string names;
  bool is_pickled = false;
};

std::vector<Edition> editions() {
  return {{10,
           "cifar-10-batches-bin/",
           {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
            "data_batch_5.bin"},
           "test_batch.bin",
           "batches.meta.txt"},
          {100, "cifar-100-binary/", {"train.bin"}, "test.bin", "fine_label_names.txt"},
          {10,
           "",
           {"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"},
           "test_batch",
           "batches.meta",
           true},
          {100, "", {"train"}, "test", "meta", true}};
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// Empty unless the file is there and has a name for each class.
std::vector<std::string> read_names(const std::string& path, const Edition& edition) {
  if (!is_file(path)) return {};
  const std::string file = read_file(path, kMaxNamesBytes);
  std::vector<std::string> names;
  if (edition.is_pickled) {
    const Pickle meta(file, path);
    if (const PickleValue* list =
            meta.root().find(edition.classes == 10 ? "label_names" : "fine_label_names")) {
      for (const PickleValue* name : list->items) names.push_back(name->text);
    }
  } else {
    std::istringstream text(file);
    for (std::string name; text >> name;) names.push_back(name);
  }
  if (std::ssize(names) != edition.classes) names.clear();
  return names;
}

IdxSplit read_batches(const std::string& home, const std::vector<std::string>& files,
                      const Edition& edition) {
  const int classes = edition.classes;
  IdxSplit split;
  for (const std::string& file : files) {
    if (!is_file(home + file)) {
      refuse_fmt("{}{}: is missing from CIFAR-{}. Unpack its archive again.", home, file, classes);
    }
    const std::string content = read_file(home + file, kMaxBatchBytes);
    append_cifar_batch(
        home + file,
        edition.is_pickled ? unpickle_cifar_batch(home + file, content, classes) : content, classes,
        split);
  }
  return split;
}

ImageSplits read_edition(const std::string& home, const Edition& edition) {
  IdxSplit train = read_batches(home, edition.train, edition);
  IdxSplit test = read_batches(home, {edition.test}, edition);
  ImageSplits splits = make_idx_splits(std::move(train), std::move(test), edition.classes);
  splits.class_names = read_names(home + edition.names, edition);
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
      // A file named test could be anything.
      if (std::ranges::any_of(edition.train, is_here) ||
          (edition.test != "test" && is_here(edition.test))) {
        return read_edition(home, edition);
      }
    }
  }
  return std::nullopt;
}

std::string unpickle_cifar_batch(const std::string& name, std::string_view file, int classes) {
  constexpr size_t kImageBytes = kChannels * kPlaneBytes;
  const Pickle batch(file, name);
  const PickleValue* labels = batch.root().find(classes == 10 ? "labels" : "fine_labels");
  const PickleValue* array = batch.root().find("data");
  // A NumPy array's state is a version, the shape, the type, whether it is by columns, and its
  // bytes.
  const auto state = array != nullptr && array->state != nullptr
                         ? array->state->items
                         : std::vector<const PickleValue*>();
  const auto is_byte = [](const PickleValue* label) {
    return label->kind == PickleValue::Kind::kInt && label->integer >= 0 && label->integer < 256;
  };
  if (labels == nullptr || labels->items.empty() || !std::ranges::all_of(labels->items, is_byte) ||
      state.size() != 5 || state[1]->items.size() != 2 || state[3]->integer != 0 ||
      state[4]->text.size() != labels->items.size() * kImageBytes) {
    refuse_fmt(
        "{}: is not a batch of CIFAR-{}, with a list of labels and a row of 3,072 bytes for each. "
        "Download it again.",
        name, classes);
  }
  std::string records;
  for (size_t i = 0; i < labels->items.size(); ++i) {
    records.append(classes == 10 ? 1 : 2, static_cast<char>(labels->items[i]->integer));
    records.append(state[4]->text, i * kImageBytes, kImageBytes);
  }
  return records;
}

void append_cifar_batch(const std::string& name, std::string_view file, int classes,
                        IdxSplit& split) {
  const int64_t label_bytes = classes == 10 ? 1 : 2;
  const int64_t record_bytes = label_bytes + kChannels * kPlaneBytes;
  if (file.empty() || file.size() % record_bytes != 0) {
    refuse_fmt(
        "{}: is truncated, or is not a batch of CIFAR-{}: its {} bytes are not whole records of "
        "{}. Download it again.",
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
