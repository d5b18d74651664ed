#include "data/formats/idx_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "data/formats/idx_images.h"

namespace coppice::data {
namespace {

struct FileName {
  std::array<const char*, 2> splits;  // The usual spelling comes first.
  const char* content;
  const char* format;
};

constexpr FileName kTrainImages{{"train", "training"}, "images", "idx3-ubyte"};
constexpr FileName kTrainLabels{{"train", "training"}, "labels", "idx1-ubyte"};
constexpr FileName kTestImages{{"t10k", "test"}, "images", "idx3-ubyte"};
constexpr FileName kTestLabels{{"t10k", "test"}, "labels", "idx1-ubyte"};

// `folder` ends in a slash.
std::optional<std::string> find_file(const std::string& folder, const FileName& name) {
  for (const char* split : name.splits) {
    for (const char* separator : {"-", "."}) {
      for (const char* ending : {"", ".gz"}) {
        const std::string path = fmt::format("{}{}-{}{}{}{}", folder, split, name.content,
                                             separator, name.format, ending);
        struct stat status{};
        // Some archives unpack a folder with a file's name beside the file itself.
        if (::stat(path.c_str(), &status) == 0) {
          if (!S_ISDIR(status.st_mode)) return path;
        } else if (errno == EACCES) {
          refuse_fmt("{}: cannot read: {}. Check its permissions.", folder, system_message(EACCES));
        }
      }
    }
  }
  return std::nullopt;
}

std::string require_file(const std::string& folder, const FileName& name) {
  if (const auto path = find_file(folder, name)) return *path;
  refuse_fmt(
      "{}{}-{}-{}: is missing, with or without .gz. Give --data a folder that holds "
      "train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and "
      "t10k-labels-idx1-ubyte.",
      folder, name.splits[0], name.content, name.format);
}

IdxArray read_idx(const std::string& path) {
  return parse_idx(path, read_file(path, kMaxIdxBytes));
}

}  // namespace

bool is_idx_folder(const std::string& folder) {
  return std::ranges::any_of(
      std::array{kTrainImages, kTrainLabels, kTestImages, kTestLabels}, [&](const FileName& name) {
        return find_file(folder + '/', name) || find_file(folder + "/raw/", name);
      });
}

ImageSplits open_idx_folder(const std::string& folder) {
  std::string home = folder.ends_with('/') ? folder : folder + '/';
  if (!find_file(home, kTrainImages) && find_file(home + "raw/", kTrainImages)) home += "raw/";
  // All four are found before any is read, so that a missing one is reported at once.
  const std::string train_images = require_file(home, kTrainImages);
  const std::string train_labels = require_file(home, kTrainLabels);
  const std::string test_images = require_file(home, kTestImages);
  const std::string test_labels = require_file(home, kTestLabels);

  IdxSplit train{read_idx(train_images), read_idx(train_labels)};
  IdxSplit test{read_idx(test_images), read_idx(test_labels)};
  ImageSplits splits = make_idx_splits(std::move(train), std::move(test));
  splits.description = "IDX files in " + folder;
  return splits;
}

}  // namespace coppice::data
