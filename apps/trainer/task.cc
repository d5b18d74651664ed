#include "apps/trainer/task.h"

#include "data/image_data.h"
#include "data/image_dataset.h"

namespace coppice::app {
namespace {

constexpr int64_t kCropPadding = 4;

data::ImageSplits open_splits(const std::string& name, const Extensions& extensions) {
  const auto own = extensions.datasets.find(name);
  return own == extensions.datasets.end() ? data::open_image_data(name) : own->second();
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
  images.crop_padding = options.augment.starts_with("crop") ? kCropPadding : 0;
  images.flip = options.augment.ends_with("flip");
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
