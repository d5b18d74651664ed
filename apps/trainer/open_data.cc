#include "apps/trainer/open_data.h"

#include <filesystem>

#include "apps/options/text_file.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/class_matching.h"
#include "base/split.h"
#include "base/text.h"
#include "data/formats/arrange.h"
#include "data/formats/selection.h"
#include "data/image_data.h"

namespace coppice::app {
namespace {

constexpr int64_t kMaxClassFileBytes = 16 << 20;

data::DataUse use_of(Command command) {
  switch (command) {
    case Command::kPrune:
    case Command::kTrain: return data::DataUse::kTraining;
    case Command::kEval: return data::DataUse::kEvaluation;
    case Command::kPack: return data::DataUse::kPacking;
    default: return data::DataUse::kTiming;
  }
}

data::DataRequest request_of(const Options& options) {
  data::DataRequest request{
      .use = use_of(options.command), .val_fraction = options.val_fraction, .out = options.out};
  if (!options.classes.empty()) {
    request.classes = {options.classes,
                       split(read_text_file(options.classes, kMaxClassFileBytes), '\n')};
  }
  return request;
}

data::ImageSplits completed(const std::string& name, data::ImageSplits splits) {
  if (!splits.train || !splits.test || splits.train->size() < 1 || splits.test->size() < 1 ||
      splits.classes < 1 || splits.train->shape() != splits.test->shape()) {
    refuse_fmt(
        "--data {}: the app must give `train` and `test` images of one shape, at least one of "
        "each, and the number of `classes`.",
        name);
  }
  if (!splits.class_names.empty() && std::ssize(splits.class_names) != splits.classes) {
    refuse_fmt("--data {}: the app must give a name for each class, or for none.", name);
  }
  splits.shape = splits.train->shape();
  if (splits.shape.varies()) splits.are_photos = true;
  if (splits.mean.empty()) splits.mean = {0};
  if (splits.std.empty()) splits.std = {1};
  if (splits.description.empty()) splits.description = name;
  return splits;
}

// Empty if the data's own order stands.
data::ClassList wanted_classes(const Options& options, ModelCard card,
                               const std::vector<std::string>& names) {
  std::error_code error;
  if (!options.earlier_run.empty() &&
      std::filesystem::exists(RunFolder(options.earlier_run).manifest_path(), error)) {
    card = {.source = options.earlier_run, .class_names = class_names_of_run(options.earlier_run)};
  }
  std::vector<std::string> ordered = classes_in_order_of(card, names, options);
  if (ordered == names) return {};
  return {card.source, std::move(ordered), /*is_verbatim=*/true};
}

}  // namespace

data::ImageSplits open_data(Options& options, const Extensions& extensions, const ModelCard& card) {
  const bool scores_all = options.command == Command::kEval && options.val_fraction == 0;
  if (scores_all) options.val_fraction.reset();
  data::DataRequest request = request_of(options);
  const auto own = extensions.datasets.find(options.data);
  const auto open = [&] {
    return own == extensions.datasets.end()
               ? data::open_image_data(options.data, request)
               : data::arranged(completed(options.data, own->second()), request);
  };
  data::ImageSplits splits = open();
  if (!request.classes) {
    request.classes = wanted_classes(options, card, splits.class_names);
    if (request.classes->lines.empty()) request.classes.reset();
    if (request.classes) splits = open();
  }
  // The very images that the weights learnt from, wherever they now lie, are scored as in their
  // run.
  if (options.command == Command::kEval && card.val_fraction > 0 && !scores_all &&
      splits.test == splits.train && splits.test->size() > splits.classes) {
    request.val_fraction = card.val_fraction;
    data::ImageSplits as_in_run = open();
    if (card.data_checksum == as_in_run.checksum ||
        card.data_checksum == as_in_run.version1_checksum)
      splits = std::move(as_in_run);
  }
  if (splits.val_fraction > 0) options.val_fraction = splits.val_fraction;
  if (options.train_limit) splits.train = data::limit_images(splits.train, *options.train_limit);
  if (options.eval_limit) splits.test = data::limit_images(splits.test, *options.eval_limit);
  return splits;
}

}  // namespace coppice::app
