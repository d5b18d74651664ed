#pragma once

#include <memory>
#include <string>
#include <vector>

#include "apps/run/rank.h"
#include "apps/train/workload.h"
#include "dist/parallelism/parallelism.h"

// Knowledge distillation (Hinton et al., 2015).
namespace coppice::app {

// What --teacher names, and how it takes the student's batches.
struct TeacherFile {
  Workload task;
  // For each channel, these turn the student's images into the teacher's. Empty if they are alike.
  std::vector<double> scale;
  std::vector<double> shift;
  std::vector<int64_t> outputs;  // The teacher's, for each of the student's. Empty likewise.
  std::string description;
};

// A model that is only evaluated. Under FSDP it is sharded too, and each call is a collective.
class Teacher {
 public:
  // That of --teacher, or else room for level 0's model.
  Teacher(const Rank& rank, const Workload& task);

  bool has_weights() const { return has_weights_; }
  // A collective. Takes the weights that the run has saved.
  void load_level_0();

  // For the student's classes, in its order. Nothing is recorded for backward.
  Variable logits_for(const NamedTensors& samples) const;
  // The student's mean loss on the labels, blended with that on the teacher's logits.
  Variable blend(const Variable& loss, const Variable& logits,
                 const Variable& teacher_logits) const;

 private:
  const Rank& rank_;
  const Workload& task_;  // The teacher's own.
  bool has_weights_ = false;
  Tensor scale_;
  Tensor shift_;
  Tensor outputs_;
  std::unique_ptr<nn::Module> model_;
  std::unique_ptr<dist::Parallelism> fsdp_;
};

// For the first lines of a run that distils.
std::string distillation_text(const Options& options, const Workload& task);

}  // namespace coppice::app
