#include "apps/train/teacher.h"

#include "apps/run/run_folder.h"
#include "apps/train/metrics.h"
#include "apps/train/sharding.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "nn/slices.h"

namespace coppice::app {
namespace {

double temperature_of(const TrainingOptions& options) {
  return options.distill_temperature.value_or(2);
}

double weight_of(const TrainingOptions& options) { return options.distill_weight.value_or(0.5); }

}  // namespace

Teacher::Teacher(const Rank& rank, const Workload& task)
    : rank_(rank),
      task_(task.teacher ? task.teacher->task : task),
      has_weights_(task.teacher != nullptr),
      model_(make_blank_model(rank.runtime, rank.options, task_, task_.first_channels)),
      fsdp_(shard_model(rank, *model_)) {
  model_->eval();
  if (!task.teacher) return;
  load_weights(*model_, rank.options.teacher, task_.classes);
  const TeacherFile& file = *task.teacher;
  if (!file.scale.empty()) {
    const Shape shape{std::ssize(file.scale), 1, 1};
    scale_ = Tensor::from(rank.runtime, shape, file.scale).to(DType::kFloat32);
    shift_ = Tensor::from(rank.runtime, shape, file.shift).to(DType::kFloat32);
  }
  if (!file.outputs.empty())
    outputs_ = Tensor::from(rank.runtime, {std::ssize(file.outputs)}, file.outputs);
}

// Only the leader's machine need have the run folder.
void Teacher::load_level_0() {
  std::string file;
  LazyTensors stored;
  if (rank_.is_leader()) {
    file = RunFolder(rank_.run_folder()).level_file(0, "model");
    stored = open_weights(rank_.runtime, file).weights;
  }
  LazyTensors shared = nn::present_values(*model_);
  for (auto& entry : shared) {
    entry.second.get = [&] {
      const auto& [name, tensor] = entry;
      Tensor whole = Tensor::empty(rank_.runtime, tensor.shape,
                                   {.dtype = tensor.dtype, .purpose = Purpose::kSnapshots});
      if (rank_.is_leader()) whole.copy_from(stored.at(name).get());
      rank_.group.broadcast(whole);
      return whole;
    };
  }
  nn::load_weights(*model_, shared, file);
  has_weights_ = true;
}

Variable Teacher::logits_for(const NamedTensors& samples) const {
  const NoGrad no_grad(rank_.runtime);
  if (task_.classes == 0) return task_.step(*model_, samples).logits;
  Variable images = samples.at("image");
  if (scale_.is_defined()) images = images * scale_ + shift_;
  if (const Shape& own = task_.sample_shape.value();
      images.size(2) != own[2] || images.size(3) != own[3]) {
    images =
        interpolate(images, {.size = Size2d(own[2], own[3]), .mode = InterpolateMode::kBilinear});
  }
  const Variable logits = (*model_)(images);
  return outputs_.is_defined() ? index_select(logits, 1, outputs_) : logits;
}

Variable Teacher::blend(const Variable& loss, const Variable& logits,
                        const Variable& teacher_logits) const {
  if (!logits.is_defined() || !teacher_logits.is_defined()) {
    refuse_fmt("--distill: the step of {} must give its `logits` in training and in evaluation.",
               task_.name);
  }
  const double weight = weight_of(rank_.options);
  const double temperature = temperature_of(rank_.options);
  const Variable targets = softmax(at_least_fp32(teacher_logits) / temperature, 1);
  const Variable soft_loss = cross_entropy(at_least_fp32(logits) / temperature, targets);
  // With the square, the gradient's size depends little on the temperature.
  return (1 - weight) * loss + weight * temperature * temperature * soft_loss;
}

std::string distillation_text(const Options& options, const Workload& task) {
  return fmt::format("Distilling at temperature {} and weight {}, from {}", temperature_of(options),
                     weight_of(options),
                     task.teacher ? task.teacher->description : "level 0 into the later ones");
}

}  // namespace coppice::app
