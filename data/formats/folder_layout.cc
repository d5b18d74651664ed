#include "data/formats/folder_layout.h"

#include <array>
#include <span>

#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/folder_outputs.h"

namespace coppice::data {
namespace {

constexpr auto kTrainNames = std::to_array<std::string_view>({"train", "training"});
constexpr auto kTestNames =
    std::to_array<std::string_view>({"val", "valid", "validation", "test", "testing"});

// What a data set puts around those names, as in seg_train or training_set. In lower case.
struct Affixes {
  std::string before;
  std::string after;
};

// The first of those names with class folders in it; failing that, the first without.
SplitFolder find_split(const SplitFolder& root, std::span<const std::string_view> names,
                       const std::string& out, const Affixes& affixes = {}) {
  SplitFolder flat;
  for (const std::string_view name : names) {
    for (const std::string& folder : root.classes) {
      if (lower_case(folder) != affixes.before + std::string(name) + affixes.after) continue;
      const std::string path = root.path + '/' + folder;
      SplitFolder split{path, list_data_folders(path, out)};
      if (split.exists()) return split;
      if (flat.path.empty()) flat = split;
    }
  }
  return flat;
}

// Longer names count only as a pair: train_station is a class, unless test_station is beside it.
FolderLayout find_splits(const SplitFolder& root, const std::string& out) {
  FolderLayout layout{find_split(root, kTrainNames, out), find_split(root, kTestNames, out)};
  if (!layout.train.path.empty() || !layout.test.path.empty()) return layout;
  for (const std::string& folder : root.classes) {
    const std::string name = lower_case(folder);
    const std::string_view word = name.find("training") == name.npos ? "train" : "training";
    const size_t at = name.find(word);
    if (at == name.npos) continue;
    const Affixes affixes{name.substr(0, at), name.substr(at + word.size())};
    const SplitFolder test = find_split(root, kTestNames, out, affixes);
    if (test.path.empty()) continue;
    if (!layout.train.path.empty()) {
      refuse_fmt(
          "{}: both {} and {} may be the training images. Rename one pair of folders to train and "
          "val.",
          root.path, layout.train.path, folder);
    }
    layout = {find_split(root, kTrainNames, out, affixes), test};
  }
  return layout;
}

}  // namespace

FolderLayout find_folder_layout(std::string root, const std::string& out) {
  while (root.size() > 1 && root.ends_with('/')) root.pop_back();
  const SplitFolder top{root, list_data_folders(root, out)};
  if (!top.exists()) {
    refuse_fmt(
        "{}: holds no class folders, train-images-idx3-ubyte or CIFAR batches. Lay images out as "
        "train/CLASS/IMAGE and val/CLASS/IMAGE, or as CLASS/IMAGE.",
        root);
  }
  const FolderLayout layout = find_splits(top, out);
  const bool has_both = !layout.train.path.empty() && !layout.test.path.empty();
  // Alone among other folders, "train" with no folders in it is a class, like "tram".
  if (!layout.train.exists() && !layout.test.exists() && !has_both && top.classes.size() > 1) {
    return {.train = top};
  }
  for (const SplitFolder& split : {layout.train, layout.test}) {
    if (split.exists() || split.path.empty()) continue;
    refuse_fmt(
        "{}: has no class folders. Move each image into a folder named after its class, or move {} "
        "elsewhere.",
        split.path, split.path);
  }
  return layout.train.exists() || layout.test.exists() ? layout : FolderLayout{.train = top};
}

}  // namespace coppice::data
