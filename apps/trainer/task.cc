#include "apps/trainer/task.h"

#include "apps/trainer/bad_images.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/image_options.h"
#include "apps/trainer/open_data.h"
#include "apps/trainer/sharding.h"
#include "autograd/modes.h"
#include "base/error.h"
#include "data/formats/arrange.h"
#include "nn/prune/weight_uses.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

data::LoaderOptions loader_options(const Rank& rank, data::OnBadSample when_skipping) {
  const Options& options = rank.options;
  return {.workers = static_cast<int>(*options.workers),
          .prefetch = static_cast<int>(options.prefetch),
          .on_bad_sample = options.bad_images == "skip" ? when_skipping : data::OnBadSample::kFail,
          .report_skipped = bad_image_namer(rank)};
}

}  // namespace

Task::Task(Options& options, const Extensions& extensions)
    : splits(open_data(options, extensions)) {
  resolve_image_options(options, splits);
  if (options.validation) {
    const data::ImageSplits parts = data::held_out(splits, *options.validation, "--validation");
    splits.train = parts.train;
    validation = std::make_shared<data::ImageDataset>(parts.test, evaluation_images(options));
  }
  train = std::make_shared<data::ImageDataset>(splits.train, training_images(options, splits));
  test = std::make_shared<data::ImageDataset>(splits.test, evaluation_images(options));
  const data::ImageShape shape = train->shape();
  spec = {shape.channels, shape.height, shape.width, splits.classes};
}

void check_evaluation_size(const Options& options, const Task& task, const Extensions& extensions) {
  const data::ImageShape shape = task.test->shape();
  if (shape == task.train->shape()) return;
  Runtime runtime(cpu_device());
  Options unsharded = options;
  unsharded.parallel = "ddp";
  const auto model = make_model(runtime, unsharded, task.spec, extensions);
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

std::map<std::string, int64_t> count_weight_uses(const Options& options, const Task& task,
                                                 const Extensions& extensions) {
  Runtime runtime(cpu_device());
  try {
    return nn::weight_uses(runtime, *declare_model(options, task.spec, extensions),
                           task.sample_shape());
  } catch (const Error&) {
    return {};  // It costs only a plot.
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
  return {rank.runtime, task.train, batching_of(rank),
          loader_options(rank, data::OnBadSample::kReplace)};
}

data::Loader evaluation_loader(const Rank& rank, const Task& task) {
  return {rank.runtime, task.test, batching_of(rank),
          loader_options(rank, data::OnBadSample::kDrop)};
}

std::unique_ptr<data::Loader> validation_loader(const Rank& rank, const Task& task) {
  return std::make_unique<data::Loader>(rank.runtime, task.validation, batching_of(rank),
                                        loader_options(rank, data::OnBadSample::kDrop));
}

}  // namespace coppice::app
