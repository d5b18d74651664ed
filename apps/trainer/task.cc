#include "apps/trainer/task.h"

#include "base/error.h"
#include "data/image_data.h"
#include "data/image_dataset.h"

namespace coppice::app {
namespace {

constexpr int64_t kCropPadding = 4;

data::ImageSplits open_splits(const std::string& name, const Extensions& extensions) {
  const auto own = extensions.datasets.find(name);
  if (own == extensions.datasets.end()) return data::open_image_data(name);

  data::ImageSplits splits = own->second();
  if (!splits.train || !splits.test || splits.train->size() < 1 || splits.test->size() < 1 ||
      splits.classes < 1 || splits.train->shape() != splits.test->shape()) {
    refuse_input("--data ", name, ": the app must give `train` and `test` images of one shape, at ",
                 "least one of each, and the number of `classes`.");
  }
  splits.shape = splits.train->shape();
  if (splits.mean.empty()) splits.mean = {0};
  if (splits.std.empty()) splits.std = {1};
  if (splits.description.empty()) splits.description = name;
  return splits;
}

}  // namespace

Task::Task(Options& options, const Extensions& extensions)
    : splits(open_splits(options.data, extensions)),
      spec{splits.shape.channels, splits.shape.height, splits.shape.width, splits.classes} {
  if (options.mean.empty()) options.mean = splits.mean;
  if (options.std.empty()) options.std = splits.std;
  data::ImageOptions images{
      .mean = options.mean, .std = options.std, .limit = options.eval_limit.value_or(0)};
  test = std::make_shared<data::ImageDataset>(splits.test, images);
  images.pixels.crop_padding = options.augment.starts_with("crop") ? kCropPadding : 0;
  images.pixels.flip = options.augment.ends_with("flip");
  images.limit = options.train_limit.value_or(0);
  train = std::make_shared<data::ImageDataset>(splits.train, images);
}

data::Loader make_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset) {
  const Options& options = rank.options;
  return {rank.runtime,
          std::move(dataset),
          {.batch_size = options.batch_size, .ranks = rank.group.size(), .rank = rank.group.rank()},
          {.workers = static_cast<int>(options.workers),
           .prefetch = static_cast<int>(options.prefetch)}};
}

}  // namespace coppice::app
