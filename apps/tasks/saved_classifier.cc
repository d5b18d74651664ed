#include "apps/tasks/saved_classifier.h"

#include "apps/run/json.h"
#include "apps/run/run_folder.h"
#include "apps/tasks/catalog.h"
#include "apps/tasks/class_matching.h"
#include "apps/tasks/classification.h"
#include "apps/tasks/images.h"
#include "base/strings.h"
#include "base/text.h"
#include "base/text_file.h"

namespace coppice::app {
namespace {

// The first release's levels have no card, but their run's data may still tell what one would.
void complete_from_data(const std::string& weights, const Extensions& extensions, ModelCard& card) {
  const auto level = RunFolder::of_level_file(weights);
  if (!level || card.pruned) return;
  std::map<std::string, std::string> facts = manifest_texts(level->first.path());
  Options options;
  options.command = Command::kEval;
  options.data = facts["options.data"];
  options.classes = facts["options.classes"];
  try {
    const data::ImageSplits splits = open_data(options, extensions);
    if (checksum_of_class_names(splits.class_names) != card.class_names_sha256) return;
    card.class_names = splits.class_names;
    if (card.has_image_size()) return;
    card.height = splits.shape.height;
    card.width = splits.shape.width;
  } catch (const InputError&) {
    return;  // The flags must say it.
  }
}

// A name may be any text, and two may be the same: ImageNet has two cranes.
std::vector<std::string> class_names_in(const std::string& file, int64_t outputs,
                                        const ModelCard& card) {
  std::vector<std::string> names;
  for (std::string line : split(read_text_file(file, kMaxClassFileBytes), '\n')) {
    line.erase(line.find_last_not_of(" \t") + 1).erase(0, line.find_first_not_of(" \t"));
    if (!line.empty() && !line.starts_with('#')) names.push_back(line);
  }
  if (std::ssize(names) == outputs) {
    require_order_of(card, names, file);
    return names;
  }
  refuse_fmt(
      "{}: has {} names, and the model has {} outputs. Put one on each line, in their order. A "
      "line that starts with # is a comment.",
      file, names.size(), outputs);
}

}  // namespace

SavedClassifier::SavedClassifier(Options& options, const Extensions& extensions) {
  ModelCard card = card_of(options);
  if (card.model.empty() && !options.chosen.contains("model") && !is_for_imagenet(options.model)) {
    refuse_fmt("{}: does not say which model it is of. Give --model.", options.weights);
  }
  if (!options.bare_weights) complete_from_data(options.weights, extensions, card);
  if (options.image_size && card.has_image_size()) {
    refuse_fmt(
        "--image-size: {} says {}x{} itself. To evaluate at another size, give --val-crop-size.",
        options.weights, card.height, card.width);
  }
  if (options.image_size) card.height = card.width = *options.image_size;
  // Only a file from elsewhere can be taken to follow ImageNet's usage.
  const bool is_usual = is_for_imagenet(options.model) && !options.small_stem &&
                        (card.source.empty() || card.is_published);
  if (!card.has_image_size() && !is_usual) {
    refuse_fmt("{}: does not say the size of its images. Give --image-size.", options.weights);
  }
  constexpr int64_t kImageNetSide = 224;
  const nn::ModelSpec spec =
      spec_without_data(options,
                        card.has_image_size() ? data::ImageSize{card.height, card.width}
                                              : data::ImageSize{kImageNetSide, kImageNetSide},
                        extensions);
  // A square crop would not suit a model of oblong images.
  read = spec.height == spec.width ? data::ImageShape{spec.channels}
                                   : data::ImageShape{spec.channels, spec.height, spec.width};
  data::ImageSplits like_its_data{.shape = read};
  if (is_usual) {
    like_its_data.mean = data::imagenet_mean();
    like_its_data.std = data::imagenet_std();
  }
  resolve_image_options(options, like_its_data, card);
  input = {spec.channels, options.val_crop_size.value_or(spec.height),
           options.val_crop_size.value_or(spec.width)};

  task = classifier(options, spec, extensions);
  task.card =
      card_for(options, spec,
               options.classes.empty() ? card.class_names
                                       : class_names_in(options.classes, spec.classes, card));
  if (std::ssize(task.card.class_names) != spec.classes) task.card.class_names.clear();
  task.card.height = input.height;
  task.card.width = input.width;
  check_model(options, task);
  require_whole(fit_of(*task.model_with(task.first_channels), options.weights, task.head()),
                options);
  require_to_take(task, input, options);
}

}  // namespace coppice::app
