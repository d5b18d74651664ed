#include "apps/trainer/task.h"

#include "apps/trainer/bad_images.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/image_options.h"
#include "apps/trainer/sharding.h"
#include "autograd/modes.h"
#include "base/error.h"
#include "data/image_data.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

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

data::Loader make_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset,
                         data::OnBadSample when_skipping) {
  const Options& options = rank.options;
  return {rank.runtime,
          std::move(dataset),
          batching_of(rank),
          {.workers = static_cast<int>(*options.workers),
           .prefetch = static_cast<int>(options.prefetch),
           .on_bad_sample = options.bad_images == "skip" ? when_skipping : data::OnBadSample::kFail,
           .report_skipped = bad_image_namer(rank)}};
}

}  // namespace

Task::Task(Options& options, const Extensions& extensions)
    : splits(open_splits(options.data, extensions)) {
  resolve_image_options(options, splits);
  train = std::make_shared<data::ImageDataset>(splits.train, training_images(options, splits));
  test = std::make_shared<data::ImageDataset>(splits.test, evaluation_images(options));
  const data::ImageShape shape = train->shape();
  spec = {shape.channels, shape.height, shape.width, splits.classes};
}

void check_evaluation_size(const Options& options, const Task& task, const Extensions& extensions) {
  const data::ImageShape shape = task.test->shape();
  if (shape == task.train->shape()) return;
  Runtime runtime(cpu_device());
  const auto model = make_model(runtime, options, task.spec, extensions);
  model->eval();
  const NoGrad no_grad(runtime);
  try {
    model->forward(Tensor::zeros(runtime, {1, shape.channels, shape.height, shape.width},
                                 {.layout = Layout::kChannelsLast}));
  } catch (const Error& error) {
    refuse_input("--val-crop-size: ", options.model, " is made for images of ", task.spec.height,
                 'x', task.spec.width, ", and cannot take ", shape.height, 'x', shape.width, " (",
                 error.what(), "). Give --train-crop-size and --val-crop-size the same value.");
  }
}

data::EpochPlan training_plan(const Options& options, int64_t level, int64_t epoch,
                              int64_t first_step) {
  return {.shuffle = true,
          .key = RandomKey(options.seed).with("data").with(level),
          .epoch = epoch,
          .first_step = first_step,
          .repeats = options.ra_sampler ? options.ra_reps : 1};
}

data::Loader training_loader(const Rank& rank, const Task& task) {
  return make_loader(rank, task.train, data::OnBadSample::kReplace);
}

data::Loader evaluation_loader(const Rank& rank, const Task& task) {
  return make_loader(rank, task.test, data::OnBadSample::kDrop);
}

}  // namespace coppice::app
