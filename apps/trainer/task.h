#pragma once

#include <memory>

#include "apps/extensions.h"
#include "apps/output/model_card.h"
#include "apps/trainer/rank.h"
#include "apps/trainer/run_state.h"
#include "data/image_dataset.h"
#include "data/loader.h"

namespace coppice::app {

// The data of a run, as its options and its first weights shape it.
struct Task {
  // Reads and checks the data, and fills in the options whose defaults follow from it and
  // from --weights.
  Task(Options& options, const Extensions& extensions);

  // Of a batch with one training image.
  Shape sample_shape() const { return {1, spec.channels, spec.height, spec.width}; }

  // The first release's runs knew class folders by their files' names alone.
  bool has_data_of(const RunOrigin& run) const {
    return run.data_checksum == splits.checksum || run.data_checksum == splits.version1_checksum;
  }

  ModelCard first_card;  // That of --weights.
  data::ImageSplits splits;
  nn::ModelSpec spec;
  std::shared_ptr<const data::ImageDataset> train;
  std::shared_ptr<const data::ImageDataset> test;
  std::shared_ptr<const data::ImageDataset> validation;  // Null without --validation.
  std::string new_head;  // Why the weights' last layer is replaced, if it is.
  Digests inputs;
};

// For the files that a run saves. What is pruned is left to say.
ModelCard card_of_run(const Options& options, const Task& task);

// Throws InputError if a norm layer would see one value a channel, and so pass no gradient.
void check_norm_batches(const Options& options, const Task& task, const Extensions& extensions);

// Throws InputError if the model, made for the training size, cannot take evaluation's.
void check_evaluation_size(const Options& options, const Task& task, const Extensions& extensions);

// See nn::weight_uses(). Empty for a model that cannot run in that way.
std::map<std::string, int64_t> count_weight_uses(const Options& options, const Task& task,
                                                 const Extensions& extensions);

data::EpochPlan training_plan(const Options& options, int64_t level, int64_t epoch,
                              int64_t first_step = 0);
data::Loader training_loader(const Rank& rank, const Task& task);
data::Loader evaluation_loader(const Rank& rank, const Task& task);
std::unique_ptr<data::Loader> validation_loader(const Rank& rank, const Task& task);

}  // namespace coppice::app
