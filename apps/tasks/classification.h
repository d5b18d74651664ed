#pragma once

#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/run/json.h"
#include "apps/run/model_card.h"
#include "apps/run/rank.h"
#include "apps/train/workload.h"
#include "data/dataset.h"

namespace coppice::app {

// Cross-entropy with top-1 and top-5, on the fields "image" and "label". It has no data.
Workload classifier(const Options& options, const nn::ModelSpec& spec,
                    const Extensions& extensions);
// Its step, after the model.
StepOutput score_logits(const Variable& logits, const Variable& labels, double label_smoothing = 0);

// Both take resolved options.
ModelCard card_for(const Options& options, const nn::ModelSpec& spec,
                   const std::vector<std::string>& class_names);
// "evaluated at 224x224 from 256, bilinear; mean ..."
std::string evaluation_text(const TransformOptions& options, data::ImageShape shape);

// Throws InputError unless the classifier's model can take images of this shape too.
void require_to_take(const Workload& task, data::ImageShape shape, const ModelOptions& options);

// Throws InputError if --weights leave the head or the stem untrained, so that scores mean nothing.
void require_whole(const Fit& fit, const ModelOptions& options);

// This rank's part of one batch of noise, with random labels.
data::Batch random_images(const Rank& rank, const nn::ModelSpec& spec);

// The built-in task, on the images of --data.
class Classification final : public Workload {
 public:
  // Reads and checks the data, and fills in the options whose defaults follow from it and from
  // --weights.
  Classification(Options& options, const Extensions& extensions);

  std::vector<std::string> introduction(const Options& options,
                                        const nn::Module& module) const override;
  void add_to_manifest(JsonObject& manifest, JsonObject& data) const override;
  void check_evaluation(const Options& options) const override;

  data::ImageSplits splits;
  nn::ModelSpec spec;

 private:
  void match_head(Options& options, const ModelCard& first_card);

  data::ImageShape test_shape_;
};

}  // namespace coppice::app
