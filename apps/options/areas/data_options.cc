#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> data_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"data", "PATH", &Options::data, kWithData | kBenchLoader,
     "Class folders, CIFAR batches, IDX files or a pack (default: a built-in sample of Fashion-MNIST)"},
    {"from", "SRC", &Options::data, kPack, "Anything that --data takes", 0, 0, false},
    {"to", "DST", &Options::pack_file, kPack, "The file to write", 0, 0, false},
    {"classes", "FILE", &Options::classes, kWithData | kBenchLoader | kPack,
     "A class on each line, in the order of the labels (default: the weights' own, or the sorted folders)"},
    {"val-fraction", "X", &Options::val_fraction, kWithData | kBenchLoader | kPack,
     "Evaluate on this share of each class's training images (default: 0.1 if there are no others); 0 has eval score them all",
     0, 1},
    {"train-limit", "N", &Options::train_limit, kRuns | kBenchLoader, "Train on N images only", 1},
    {"eval-limit", "N", &Options::eval_limit, kWithData, "Evaluate on N images only", 1},
    {"predictions", "FILE", &Options::predictions, kEval,
     "Write a CSV of sample, label, prediction and confidence", 0, 0, false},
    {"records", "auto|jpeg|raw", &Options::records, kPack,
     "How images are stored; auto is jpeg for photos and raw for small images"},
    {"max-side", "N", &Options::max_side, kPack, "Shrink images to fit N x N pixels", 1, 65500},
    {"quality", "N", &Options::quality, kPack, "Of the JPEG records that are encoded", 1, 100},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
