#include "apps/tasks/classification.h"

#include <algorithm>
#include <numeric>

#include "apps/cli/checks.h"
#include "apps/cli/settings.h"
#include "apps/run/identity.h"
#include "apps/run/weights.h"
#include "apps/tasks/catalog.h"
#include "apps/tasks/class_matching.h"
#include "apps/tasks/images.h"
#include "apps/train/loaders.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "data/formats/arrange.h"
#include "data/formats/subset.h"
#include "data/formats/test_copies.h"
#include "data/image_dataset.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

// Why the head of --weights cannot serve these classes, or "".
std::string fault_of_head(const Options& options, const ModelCard& card,
                          const data::ImageSplits& splits, const OtherHead& head) {
  if (head.classes == 0) return fmt::format("it has no {}", head.layer);
  const std::vector<std::string>& names = splits.class_names;
  const bool goes_by_name = options.classes.empty() && !options.bare_weights;
  std::string fault = goes_by_name ? sign_of_other_classes(card, names) : "";
  if (!fault.empty()) return fault;
  if (head.classes != splits.classes) {
    return fmt::format("{} is for {} classes, and the data has {}", head.layer, head.classes,
                       splits.classes);
  }
  if (goes_by_name && options.earlier_run.empty()) {
    require_known_order(card, names, options);
  }
  return "";
}

// What a card says of colour photos, for a model that is given other images.
ModelCard adapted(ModelCard card, const data::ImageSplits& splits, const Options& options) {
  if (card.channels == 3 && splits.shape.channels == 1) {
    for (std::vector<double>* values : {&card.mean, &card.std}) {
      if (values->size() == 3) *values = {std::reduce(values->begin(), values->end()) / 3};
    }
  }
  // A small stem is there so that small images need not be enlarged.
  if (options.small_stem && !card.small_stem && !splits.are_photos && !splits.shape.varies() &&
      card.height > splits.shape.height) {
    card.height = card.width = card.val_resize_size = card.val_crop_size = 0;
  }
  return card;
}

std::string model_text(const ModelOptions& options, const nn::Module& model) {
  const auto parameters = model.named_parameters();
  const auto stem = parameters.find("conv1.weight");
  const bool has_large_stem = options.model.starts_with("resnet") && stem != parameters.end() &&
                              stem->second.shape().rank() == 4 && stem->second.shape()[2] == 7;
  return options.model +
         (options.small_stem ? " (3x3 stem)" : (has_large_stem ? " (7x7 stem)" : ""));
}

std::string classes_text(const data::ImageSplits& splits) {
  constexpr size_t kMostShown = 6;
  std::vector<std::string> names = splits.class_names;
  if (names.size() > kMostShown) {
    names.resize(kMostShown - 1);
    names.insert(names.end(), {"...", splits.class_names.back()});
  }
  return "Classes: " +
         (names.empty() ? fmt::format("0 to {}", splits.classes - 1) : join(names, ", "));
}

std::string augmentation_text(const TransformOptions& options) {
  std::vector<std::string> steps = {to_string(*options.augment)};
  if (options.auto_augment != AutoAugment::kNone) steps.push_back(to_string(options.auto_augment));
  if (options.random_erase > 0) steps.emplace_back("erasing");
  if (options.mixup_alpha > 0) steps.emplace_back("mixup");
  if (options.cutmix_alpha > 0) steps.emplace_back("cutmix");
  if (options.ra_sampler) steps.emplace_back("repeats");
  if (steps.size() > 1) std::erase(steps, "none");
  return join(steps, " + ");
}

std::shared_ptr<data::ImageDataset> training_set(const Options& options,
                                                 const data::ImageSplits& splits,
                                                 const Extensions& extensions) {
  data::ImageOptions images = training_images(options, splits);
  // Our models begin by rounding their input, so this changes no bit. A teacher's may be rescaled.
  images.is_bf16 = options.precision == Precision::kBf16 && extensions.models.empty() &&
                   !options.distills() && !images.mix.is_on();
  // A GPU takes small images faster than several cores can decode them. CIFAR has 147 MiB.
  constexpr int64_t kMostKeptBytes = 256 << 20;
  const bool keeps = options.uses_gpus() && images.pixels.framing == data::Framing::kWhole &&
                     splits.train->size() * splits.shape.count() <= kMostKeptBytes;
  return std::make_shared<data::ImageDataset>(
      keeps ? data::keep_images(splits.train) : splits.train, images);
}

}  // namespace

// Of mixed labels [rows, classes], the largest share counts.
StepOutput score_logits(const Variable& logits, const Variable& labels, double label_smoothing) {
  const Variable losses = cross_entropy(logits, labels, Reduction::kNone, label_smoothing);
  const Variable ranks = label_rank(logits, labels.rank() == 2 ? argmax(labels, 1) : labels);
  return {losses, {ranks < 1, ranks < std::min<int64_t>(5, logits.size(1))}, logits};
}

Workload classifier(const Options& options, const nn::ModelSpec& spec,
                    const Extensions& extensions) {
  Workload task;
  task.name = options.model;
  task.model = [options, spec, &extensions] { return declare_model(options, spec, extensions); };
  task.step = [smoothing = options.label_smoothing](nn::Module& model, const NamedTensors& batch) {
    return score_logits(model(batch.at("image")), batch.at("label"),
                        model.is_training() ? smoothing : 0);
  };
  task.metrics = {{"top1", true, true, "top-1"}, {"top5", true, true, "top-5"}};
  task.sample_shape = Shape{1, spec.channels, spec.height, spec.width};
  task.classes = spec.classes;
  task.first_channels = first_channels_of(options, task);
  return task;
}

ModelCard card_for(const Options& options, const nn::ModelSpec& spec,
                   const std::vector<std::string>& class_names) {
  return {.model = options.model,
          .small_stem = options.small_stem,
          .channels = spec.channels,
          .height = spec.height,
          .width = spec.width,
          .val_resize_size = options.val_resize_size.value_or(0),
          .val_crop_size = options.val_crop_size.value_or(0),
          .squash = options.squash,
          .interpolation = to_string(options.interpolation),
          .mean = options.mean,
          .std = options.std,
          .classes = spec.classes,
          .class_names = class_names};
}

std::string evaluation_text(const TransformOptions& options, data::ImageShape shape) {
  const std::string framing =
      options.val_resize_size
          ? fmt::format(" from {}{}, {}", *options.val_resize_size,
                        options.squash ? " each way" : "", options.interpolation)
          : "";
  return fmt::format("evaluated at {}x{}{}; mean {}, std {}", shape.height, shape.width, framing,
                     value_text(options.mean), value_text(options.std));
}

void require_to_take(const Workload& task, data::ImageShape shape, const ModelOptions& options) {
  const Shape& own = task.sample_shape.value();
  const Shape other{1, shape.channels, shape.height, shape.width};
  if (other == own) return;
  Runtime runtime(cpu_device());
  try {
    const std::unique_ptr<nn::Module> twin = task.model();
    twin->initialize(runtime, 0);
    twin->eval();
    const NoGrad no_grad(runtime);
    twin->forward(Tensor::zeros(runtime, other, {.layout = Layout::kChannelsLast}));
  } catch (const Error& error) {
    refuse_fmt(
        "--val-crop-size: {} is made for images of {}x{}, and cannot take {}x{} ({}). Give it the "
        "same value as the run's --train-crop-size.",
        options.model, own[2], own[3], shape.height, shape.width, error.what());
  }
}

void require_whole(const Fit& fit, const ModelOptions& options) {
  const bool lacks_head = fit.head && fit.head->classes == 0;
  for (const auto& [name, shape] : fit.outside) {
    if (!fit.head || shape.rank() != 2 || shape[1] != fit.head->classes) continue;
    refuse_fmt(
        "{}: its {} takes the outputs of {}, so it is more than this model. Write an app that has "
        "both, or for the inner model alone, put ':{}' after the file's name.",
        options.weights, name, fit.head->layer,
        fit.names.prefix.substr(0, fit.names.prefix.size() - 1));
  }
  if (!lacks_head && fit.new_stem.empty()) return;
  refuse_fmt(
      "{}: has no {} for this model, so its outputs would be random. Fine-tune it first, with "
      "'train'.",
      options.weights, lacks_head ? fit.head->layer : "3x3 " + fit.new_stem);
}

data::Batch random_images(const Rank& rank, const nn::ModelSpec& spec) {
  const int64_t batch_size = rank.options.batch_size;
  const data::Sampler sampler(batch_size, batching_of(rank));
  const Range own = sampler.own_places(0);
  const Tensor images =
      Tensor::empty(rank.runtime, {own.size(), spec.channels, spec.height, spec.width},
                    {DType::kFloat32, Layout::kChannelsLast, Purpose::kBatches});
  Random random(RandomKey(rank.options.seed).with("noise"), rank.group.rank());
  std::vector<float> pixels(images.count());
  for (float& pixel : pixels) pixel = random.normal();
  images.flat().write_bytes(pixels.data(), images.bytes());
  std::vector<int64_t> labels(own.size());
  for (int64_t& label : labels) label = random.below(spec.classes);
  data::Batch batch{
      .tensors = {{"image", images}, {"label", Tensor::from(rank.runtime, {own.size()}, labels)}},
      .size = own.size(),
      .global_size = batch_size};
  for (int64_t shard = sampler.own_shards().begin; shard < sampler.own_shards().end; ++shard) {
    const Range places = sampler.shard_places(0, shard);
    batch.shards.push_back({places.begin - own.begin, places.end - own.begin});
  }
  return batch;
}

Classification::Classification(Options& options, const Extensions& extensions) {
  const ModelCard first_card = card_of(options);
  splits = open_data(options, extensions, first_card);
  resolve_image_options(
      options, splits,
      options.earlier_run.empty() ? adapted(first_card, splits, options) : ModelCard());
  std::shared_ptr<const data::Dataset> held_out;
  if (options.validation) {
    const data::ImageSplits parts = data::held_out(splits, *options.validation, "--validation");
    splits.train = parts.train;
    held_out = std::make_shared<data::ImageDataset>(parts.test, evaluation_images(options));
  }
  const auto train_images = training_set(options, splits, extensions);
  const auto test_images =
      std::make_shared<data::ImageDataset>(splits.test, evaluation_images(options));
  const data::ImageShape shape = train_images->shape();
  spec = {shape.channels, shape.height, shape.width, splits.classes};
  test_shape_ = test_images->shape();

  Workload::operator=(classifier(options, spec, extensions));
  train = train_images;
  test = test_images;
  validation = held_out;
  plain_train = std::make_shared<data::ImageDataset>(splits.train, evaluation_images(options));
  description = splits.description;
  checksum = splits.checksum;
  version1_checksum = splits.version1_checksum;
  weights_source = first_card.source;
  card = card_for(options, spec, splits.class_names);
  inputs = digests_of_inputs(options);
  if (extensions.models.contains(options.model)) add_program_digest(*this, /*covers_step=*/false);
  if (!options.weights.empty()) match_head(options, first_card);
}

void Classification::match_head(Options& options, const ModelCard& first_card) {
  const Fit fit = fit_of(*model_with(first_channels), options.weights, head());
  // With no training, the scores are those of the file's own layers.
  const bool scores_as_given =
      options.command == Command::kEval ||
      (options.epochs == 0 && options.branch.empty() && !options.prunes_dense_run);
  if (scores_as_given) {
    if (!fit.keeps_head) check_model(options, *this);  // The file may be another model's.
    require_whole(fit, options);
    if (!options.classes.empty()) require_order_of(first_card, splits.class_names, options.classes);
  }
  if (!fit.new_stem.empty()) default_to_fine_tuning(options);
  // If the file's layer has another width, loading it will say so.
  const OtherHead stored = fit.head.value_or(OtherHead{"last layer", classes});
  const std::string fault = fault_of_head(options, first_card, splits, stored);
  if (fault.empty()) return;
  if (scores_as_given) {
    refuse_fmt(
        "{}: {}. List all of the model's classes, by the data's names for them, in --classes FILE; "
        "or for other classes, train a new head first.",
        options.weights, fault);
  }
  new_head = fmt::format("{}, so a new {} is trained", fault, stored.layer);
  default_to_fine_tuning(options);
}

std::vector<std::string> Classification::introduction(const Options& options,
                                                      const nn::Module& module) const {
  const std::string evaluation = evaluation_text(options, test_shape_);
  if (options.command == Command::kEval) {
    return {fmt::format("Evaluating {} on {}", model_text(options, module), description),
            classes_text(splits), "Images: " + evaluation};
  }
  std::vector<std::string> lines = {fmt::format(
      "{} on {}: {} training and {} test images in {} classes", model_text(options, module),
      description, with_commas(train->size()), with_commas(test->size()), classes)};
  if (validation)
    lines.push_back(with_commas(validation->size()) + " more are kept for validation");
  lines.push_back(classes_text(splits));
  lines.push_back(options.epochs == 0
                      ? "Images: " + evaluation
                      : fmt::format("Images: trained at {}x{}, augment {}; {}", spec.height,
                                    spec.width, augmentation_text(options), evaluation));
  return lines;
}

void Classification::add_to_manifest(JsonObject& manifest, JsonObject& data) const {
  data.set("test_copies", coppice::data::count_test_copies(splits))
      .set("classes", classes)
      .set("class_names_sha256", checksum_of_class_names(splits.class_names));
  manifest.set_texts("class_names", splits.class_names);
}

void Classification::check_evaluation(const Options& options) const {
  require_to_take(*this, test_shape_, options);
}

}  // namespace coppice::app
