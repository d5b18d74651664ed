#include "apps/job/teacher_file.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "apps/cli/settings.h"
#include "apps/job/read_options.h"
#include "apps/run/run_folder.h"
#include "apps/run/weights_file.h"
#include "apps/tasks/catalog.h"
#include "apps/tasks/class_matching.h"
#include "apps/tasks/classification.h"
#include "apps/train/teacher.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"

namespace coppice::app {
namespace {

// Now, and not when level 0 has been trained.
void require_logits(const Options& options, const Workload& task) {
  bool lacks_logits = false;
  Workload probe = task;  // NOLINT(cppcoreguidelines-slicing): one step needs no more.
  probe.step = [&](nn::Module& model, const NamedTensors& batch) {
    StepOutput output = task.step(model, batch);
    lacks_logits = !output.logits.is_defined();
    return output;
  };
  count_weight_uses(probe);
  if (!lacks_logits) return;
  refuse_fmt("{}: the step of {} gives no logits to compare. Set StepOutput::logits.",
             options.teacher.empty() ? "--distill" : "--teacher", task.name);
}

// A branch may prepare its images otherwise than its level 0 did.
void require_images_of_level_0(const Options& options) {
  const std::string level =
      RunFolder::of_level(options.branch).value().first.level_file(0, "model");
  const ModelCard card = read_model_card(level);
  if (card.mean.empty() || (card.mean == options.mean && card.std == options.std)) return;
  refuse_fmt("--distill: level 0 had another --mean or --std. Give --teacher {} instead.", level);
}

bool has_small_stem(const Options& options, const Extensions& extensions) {
  if (!is_for_imagenet(options.model)) return false;
  const nn::Shapes stored =
      shapes_in(*declare_model(options, {3, 224, 224, 1000}, extensions), options.weights);
  const auto stem = stored.find("conv1.weight");
  return stem != stored.end() && stem->second.rank() == 4 && stem->second[2] == 3;
}

// What the teacher's file does not say is as for the student.
Options options_to_evaluate_teacher(Options options, const Extensions& extensions) {
  options.command = Command::kEval;
  options.weights = options.teacher;
  options.bare_weights = options.small_stem = options.follows_torchvision = false;
  options.masks.clear();
  options.earlier_run.clear();
  options.validation.reset();
  options.chosen.clear();
  if (!options.teacher_model.empty()) {
    options.model = options.teacher_model;
    options.chosen.insert("model");
  }
  default_to_weights(options, extensions);
  // --classes is the student's choice and order. A teacher that we trained has its own.
  if (const ModelCard card = card_of(options); !card.class_names.empty() && !card.is_published)
    options.classes.clear();
  if (!extensions.task && card_of(options).model.empty())
    options.small_stem = has_small_stem(options, extensions);
  return options;
}

void match_classes(const Classification& student, const Classification& teacher,
                   const ModelCard& card, TeacherFile& file) {
  const std::vector<std::string>& names = teacher.splits.class_names;
  // `eval` takes the word of --classes, but that file was written for the student.
  if (const std::string fault = card.is_published ? "" : sign_of_other_classes(card, names);
      !fault.empty()) {
    refuse_fmt("{}. Give a teacher of the same classes.", fault);
  }
  if (names == student.splits.class_names) return;
  for (const std::string& name : student.splits.class_names) {
    if (std::ranges::count(names, name) != 1)
      refuse_fmt("it has no class '{}', or has several. Give a teacher of the same classes.", name);
    file.outputs.push_back(std::ranges::find(names, name) - names.begin());
  }
}

void match_normalization(const Options& options, const Classification& student, const Options& own,
                         const ModelCard& card, TeacherFile& file) {
  if (card.mean.empty() && !options.chosen.contains("mean") && !card_of(options).mean.empty() &&
      options.mean != student.splits.mean) {
    refuse_fmt(
        "it does not say how its images were normalised: as the data's, or as those of --weights. "
        "If as the latter, give --mean {} --std {}. Otherwise give a file that says it.",
        value_text(options.mean), value_text(options.std));
  }
  if (own.mean == options.mean && own.std == options.std) return;
  for (int64_t channel = 0; channel < student.spec.channels; ++channel) {
    const auto of = [&](const std::vector<double>& all) {
      return all.at(all.size() > 1 ? channel : 0);
    };
    file.scale.push_back(of(options.std) / of(own.std));
    file.shift.push_back((of(options.mean) - of(own.mean)) / of(own.std));
  }
}

void read_teacher(const Options& options, const Extensions& extensions, Workload& task) {
  Options own = options_to_evaluate_teacher(options, extensions);
  TeacherFile file{.task = task, .description = options.teacher};
  if (const auto* student = dynamic_cast<const Classification*>(&task)) {
    const Classification teacher(own, extensions);
    const ModelCard card = card_of(own);
    match_classes(*student, teacher, card, file);
    match_normalization(options, *student, own, card, file);
    file.task = classifier(own, teacher.spec, extensions);
    const std::string use =
        fmt::format("{} at {}x{}; mean {}, std {}", own.model, teacher.spec.height,
                    teacher.spec.width, value_text(own.mean), value_text(own.std));
    file.description += fmt::format(
        ": {}{}", use, card.mean.empty() ? ", which are the student's: the file does not say" : "");
    // A config beside the file has a say in these.
    task.inputs["teacher.use"] = sha256(fmt::format("{} {}", use, fmt::join(file.outputs, " ")));
  } else {
    file.task.first_channels = first_channels_of(own, task);
  }
  check_model(own, file.task);
  task.inputs["teacher"] = digest_of_weights(options.teacher);
  task.teacher = std::make_shared<TeacherFile>(std::move(file));
}

}  // namespace

void add_teacher(const Options& options, const Extensions& extensions, Workload& task) {
  if (!options.distills()) return;
  if (options.has_own_task) require_logits(options, task);
  if (options.teacher.empty()) {
    if (RunFolder::of_level(options.branch) && is_there(options.branch))
      require_images_of_level_0(options);
    return;
  }
  try {
    read_teacher(options, extensions, task);
  } catch (const InputError& error) {
    const std::string cause = error.what();
    refuse_fmt("--teacher {}{}", cause.starts_with(options.teacher) ? "" : options.teacher + ": ",
               cause);
  }
}

}  // namespace coppice::app
