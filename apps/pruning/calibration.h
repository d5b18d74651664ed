#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/run/rank.h"
#include "apps/train/learner.h"
#include "apps/train/workload.h"
#include "nn/prune/sparsegpt.h"

// What can be learned about a model from forward passes over a few training samples. Each call is a
// collective, and may throw a Stop that is in mid-pruning.
namespace coppice::app {

// Sets the running statistics of the batch norms that are not frozen to those of the calibration
// samples.
void measure_norms(const Rank& rank, const Workload& task, const Learner& learner);
// False if there are no norms, or no samples. This one is no collective.
bool measures_norms(const PruningOptions& options, nn::Module& model);

// --criterion sparsegpt. Magnitudes decide how many weights each layer keeps, and then correct()
// chooses them afresh. It reads the layers' inputs once, so it serves for one set of weights.
class SparseGpt final : public nn::Criterion {
 public:
  SparseGpt(const Rank& rank, const Workload& task, const Learner& learner,
            const std::optional<nn::Pattern>& pattern)
      : rank_(rank), task_(task), learner_(learner), pattern_(pattern) {}

  void prepare(const nn::Scoring& scoring) override;
  Tensor score(const nn::Parameter& weight) override { return weight.value(); }
  bool ignores_sign() const override { return true; }
  void correct();

 private:
  // Whole copies, from before the magnitudes' masks.
  struct Layer {
    nn::Parameter weight;
    Tensor values;
    Tensor live;
  };

  void read_inputs(const std::vector<nn::Parameter>& weights);

  const Rank& rank_;
  const Workload& task_;
  const Learner& learner_;
  std::optional<nn::Pattern> pattern_;
  std::optional<std::map<std::string, nn::Reconstruction>> reconstructions_;
  std::vector<Layer> layers_;
};

}  // namespace coppice::app
