#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/ledger.h"
#include "data/image_source.h"

namespace coppice::data {

// Data may come with both splits, as a single folder of classes, or with test images alone.
enum class DataUse {
  kTraining,    // Neither split is empty. A single folder is split, by default 9 to 1.
  kTiming,      // Neither is empty, since what there is serves as both.
  kEvaluation,  // A single folder is `test`. `train` may be empty: photos are not even listed.
  kPacking,     // As stored: either split may be empty. A single folder is `train`.
};

// A user's file with a class on each line, in the order of the labels.
struct ClassList {
  std::string file;  // For messages.
  std::vector<std::string> lines;
  bool is_verbatim = false;  // The lines are the very names, as a model's file gives them.
};

struct DataRequest {
  DataUse use = DataUse::kTraining;
  std::optional<ClassList> classes;
  // Holds out this share of each class's training images, in place of any stored test images.
  std::optional<double> val_fraction;
  Ledger ledger;    // Counts the mapping of a pack.
  std::string out;  // Where the run will go. If that is inside the data, it is no class.
};

// Reads and checks the data that `--data` names. Throws InputError, which names the file at fault.
//
//   ""        the sample of Fashion-MNIST inside the binary: 6,000 training and 1,000 test images
//   a file    a pack, a table of labels, one of four IDX files, or for packing a WebDataset shard
//   a folder  IDX files, CIFAR's batches, images by class or with tables, or for packing shards
ImageSplits open_image_data(const std::string& path, const DataRequest& request = {});

}  // namespace coppice::data
