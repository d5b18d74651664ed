#include "apps/trainer/task.h"

#include "apps/options/training_checks.h"
#include "apps/trainer/bad_images.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/class_matching.h"
#include "apps/trainer/identity.h"
#include "apps/trainer/image_options.h"
#include "apps/trainer/open_data.h"
#include "apps/trainer/sharding.h"
#include "apps/trainer/weights.h"
#include "autograd/modes.h"
#include "base/error.h"
#include "base/text.h"
#include "data/formats/arrange.h"
#include "dist/sync_batch_norm.h"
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

// Why the head of --weights cannot serve these classes, or "".
std::string fault_of_head(const Options& options, const Task& task, const OtherHead& head) {
  const std::vector<std::string>& names = task.splits.class_names;
  const bool goes_by_name = options.classes.empty() && !options.bare_weights;
  std::string fault = goes_by_name ? sign_of_other_classes(task.first_card, names) : "";
  if (!fault.empty()) return fault;
  if (head.classes != task.spec.classes) {
    return fmt::format("{} is for {} classes, and the data has {}", head.layer, head.classes,
                       task.spec.classes);
  }
  if (goes_by_name && options.earlier_run.empty()) {
    require_known_order(task.first_card, names, options);
  }
  return "";
}

}  // namespace

Task::Task(Options& options, const Extensions& extensions)
    : first_card(card_of(options)), splits(open_data(options, extensions, first_card)) {
  resolve_image_options(options, splits, options.earlier_run.empty() ? first_card : ModelCard());
  if (options.validation) {
    const data::ImageSplits parts = data::held_out(splits, *options.validation, "--validation");
    splits.train = parts.train;
    validation = std::make_shared<data::ImageDataset>(parts.test, evaluation_images(options));
  }
  train = std::make_shared<data::ImageDataset>(splits.train, training_images(options, splits));
  test = std::make_shared<data::ImageDataset>(splits.test, evaluation_images(options));
  const data::ImageShape shape = train->shape();
  spec = {shape.channels, shape.height, shape.width, splits.classes};
  inputs = digests_of_inputs(options);

  if (options.weights.empty()) return;
  // If the file has no such layer, loading it will say what does not fit.
  const OtherHead head =
      head_in(*declare_model(options, spec, extensions), options.weights, spec.classes)
          .value_or(OtherHead{"last layer", spec.classes});
  const std::string fault = fault_of_head(options, *this, head);
  if (fault.empty()) return;
  if (options.command == Command::kEval) {
    refuse_fmt(
        "{}: {}. List all of the model's classes, by the data's names for them, in --classes FILE; "
        "or for other classes, train a new head first.",
        options.weights, fault);
  }
  new_head = fmt::format("{}, so a new {} is trained", fault, head.layer);
  options.has_new_head = true;
  default_to_fine_tuning(options);
}

ModelCard card_of_run(const Options& options, const Task& task) {
  return {.model = options.model,
          .small_stem = options.small_stem,
          .channels = task.spec.channels,
          .height = task.spec.height,
          .width = task.spec.width,
          .val_resize_size = options.val_resize_size.value_or(0),
          .val_crop_size = options.val_crop_size.value_or(0),
          .squash = options.squash,
          .interpolation = options.interpolation,
          .mean = options.mean,
          .std = options.std,
          .classes = task.spec.classes,
          .class_names = task.splits.class_names};
}

void check_norm_batches(const Options& options, const Task& task, const Extensions& extensions) {
  const int64_t parts = options.sync_bn
                            ? options.accumulate
                            : options.shards.value_or(options.accumulate * *options.ranks);
  if (std::min(options.batch_size, task.train->size()) >= 2 * parts) return;
  Runtime runtime(cpu_device());
  const auto twin = declare_model(options, task.spec, extensions);
  if (dist::batch_norms_of(*twin).empty()) return;
  twin->initialize(runtime, 0);
  const NoGrad no_grad(runtime);
  // A norm counts the batches that it learns from. One that counts neither of these is not in use.
  const auto counts_after = [&](int64_t images) {
    Shape shape = task.sample_shape();
    shape[0] = images;
    twin->forward(Tensor::zeros(runtime, shape, {.layout = Layout::kChannelsLast}));
    std::map<std::string, double> counts;
    for (const auto& [name, buffer] : twin->buffers()) {
      if (name.ends_with(".num_batches_tracked")) {
        counts[name.substr(0, name.rfind('.'))] = buffer.item();
      }
    }
    return counts;
  };
  const std::map<std::string, double> of_one = counts_after(1);
  for (const auto& [name, count] : counts_after(2)) {
    if (count == 0 || of_one.at(name) > 0) continue;
    refuse_fmt(
        "--batch-size {}: leaves a rank or shard with one image, so the batch norm {} would see "
        "one value a channel, and pass no gradient. Give a batch of at least {} images, fewer "
        "ranks or shards, or larger images.",
        options.batch_size, name, 2 * parts);
  }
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
    refuse_fmt(
        "--val-crop-size: {} is made for images of {}x{}, and cannot take {}x{} ({}). Give "
        "--train-crop-size and --val-crop-size the same value.",
        options.model, task.spec.height, task.spec.width, shape.height, shape.width, error.what());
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
          .repeats = options.ra_sampler ? options.ra_reps : 1,
          .evens_last_steps = true};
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
