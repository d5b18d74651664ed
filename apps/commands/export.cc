#include <unistd.h>

#include <filesystem>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/read_options.h"
#include "apps/report/report.h"
#include "apps/run/identity.h"
#include "apps/run/model_card.h"
#include "apps/run/weights.h"
#include "apps/run/weights_file.h"
#include "apps/tasks/classification.h"
#include "apps/tasks/recognition.h"
#include "apps/tasks/saved_classifier.h"
#include "apps/tasks/tasks.h"
#include "autograd/ops/ops.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "data/loader.h"
#include "nn/io/onnx.h"
#include "nn/io/torch_file.h"
#include "nn/prune/zeros.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kTracedSamples = 5;

bool is_for_torch(const fs::path& target) {
  const fs::path ending = target.extension();
  return ending == ".pth" || ending == ".pt" || ending == ".bin";
}

void check_target(const fs::path& target) {
  std::error_code error;
  if (const fs::path ending = target.extension();
      !ending.empty() && ending != ".safetensors" && ending != ".onnx" && !is_for_torch(target)) {
    refuse_fmt("{}: export does not write {} files. End the name in .onnx, .pth or .safetensors.",
               target, ending);
  }
  if (fs::exists(target, error)) {
    refuse_fmt("{}: exists, and is not overwritten. Give another name, or remove it.", target);
  }
  if (!fs::is_directory(fs::absolute(target).parent_path(), error)) {
    refuse_fmt("{}: its folder does not exist. Make that first.", target);
  }
}

void refuse_idle_export_flags(const CommandLine& line, bool has_own_task) {
  const bool is_run = RunFolder(line.operands[0]).holds_run();
  const bool is_onnx = line.operands[1].ends_with(".onnx");
  for (const Setting& setting : line.settings) {
    const std::string_view name = setting.option->name;
    const char* use = nullptr;
    if (name == "within") {
      if (!is_run) use = "choosing a level of a run";
    } else if (name == "form") {
      if (is_onnx) use = "a state dict";
    } else if (name == "data" && !has_own_task) {
      use = "an app with a task of its own";
    } else if (!is_onnx) {
      use = "ONNX";
    }
    if (use != nullptr) {
      refuse_fmt("--{}: would do nothing, since it is for {}. Leave it out.", name, use);
    }
  }
}

std::string weights_in(const std::string& source, double within, Console& console) {
  const RunFolder run(source);
  if (run.holds_experiment() && !run.holds_run()) {
    refuse_fmt("{}: holds several runs. Name one of the folders in it, or one of their levels.",
               source);
  }
  if (!run.holds_run()) return locate_weights(source);
  const auto [level, summary] = chosen_level(source, within);
  console.print(
      fmt::format("{}\nExporting level {}. For another, name its folder.", summary, level));
  return run.level_file(level, "model");
}

void write_weights(const std::string& source, const std::string& target, Form form,
                   Console& console) {
  Runtime runtime(cpu_device());
  const bool has_zeros_in_place = form == Form::kPlain || form == Form::kFullSize;
  // What is only inferred from a plain file's zeros is left for its next reader to infer.
  nn::SparseState state =
      (has_zeros_in_place ? open_weights : open_pruned_weights)(runtime, source);
  for (const auto& [name, mask] : state.masks) {
    if (state.weights.contains(name) && state.weights.at(name).shape == mask.shape) continue;
    refuse_fmt("{}: the mask {} fits none of its weights. Restore both files.", source, name);
  }
  if (state.masks.empty() && !has_zeros_in_place) {
    refuse_fmt("{}: has no masks, so only --form plain applies. Give a run's level.", source);
  }
  if (const std::string note = open_tensors(runtime, source).note; !note.empty())
    console.print(note);
  ModelCard card = read_model_card(source);
  // A level has our names, and an earlier export already has the card's.
  if (!RunFolder::of_level_file(source)) state = from_stored_names(state, card.names, source);
  if (form == Form::kFullSize) {
    if (card.source.empty() || card.is_published) {
      refuse_fmt(
          "{}: does not say which channels it has lost, so --form full-size cannot put them back. "
          "Give a run's level.",
          source);
    }
    for (LazyTensors* part : {&state.weights, &state.masks}) {
      *part = nn::with_channels(*part, card.kept_channels, {});
    }
    card.kept_channels.clear();
  }
  state = to_stored_names(state, card.names, source);
  const LazyTensors tensors = has_zeros_in_place       ? state.weights
                              : form == Form::kPytorch ? nn::in_pytorch_form(state)
                                                       : nn::in_compact_form(state);
  card.pruned.reset();
  if (has_zeros_in_place && !state.masks.empty()) card.pruned = nn::zero_runs_of(state);
  if (is_for_torch(target)) {
    return replace_file(target, nn::encode_torch_file(tensors, metadata_of(card).at(kCardKey)));
  }
  replace_file_with(target,
                    [&](ByteSink& file) { write_safetensors(&file, tensors, metadata_of(card)); });
}

std::string onnx_of_classifier(Options options, const Extensions& extensions, Console& console) {
  default_to_weights(options, extensions);
  const SavedClassifier saved(options, extensions);
  for (const std::string& note : notes_on_weights(options, saved.task)) console.print(note);
  console.print(fmt::format("{}, {}", options.model, evaluation_text(options, saved.input)));
  Runtime runtime(cpu_device());
  const Shape shape{kTracedSamples, saved.input.channels, saved.input.height, saved.input.width};
  const Tensor noise =
      Tensor::from(runtime, shape, nn::Initializer::normal(1).draw(RandomKey(0), 0, shape.count()));
  return nn::to_onnx(*make_model(runtime, options, saved.task),
                     noise.contiguous(Layout::kChannelsLast),
                     {"images", "logits", texts_of(saved.task.card)});
}

// Its model is given the first field of the test samples.
std::string onnx_of_own_task(Options options, const Extensions& extensions) {
  const std::unique_ptr<const Workload> task = open_task(options, extensions);
  Runtime runtime(cpu_device());
  data::Loader loader(runtime, task->test, {.batch_size = kTracedSamples},
                      {.workers = 0, .prefetch = 1});
  loader.start();
  const std::string field = task->test->fields().front().name;
  // The test set may have fewer.
  const std::vector<Variable> repeated(kTracedSamples, loader.next()->tensors.at(field));
  return nn::to_onnx(*make_model(runtime, options, *task), cat(repeated).value(),
                     {field, "output", texts_of(task->card)});
}

}  // namespace

int export_command(const CommandLine& line, const Options& options, const Extensions& extensions) {
  const std::vector<std::string>& files = line.operands;
  if (files.size() != 2) {
    refuse_input(
        "export: needs a run, a level or a file, and the file to write, as in: export "
        "runs/sweep/levels/05 small.onnx");
  }
  const std::string& target = files[1];
  check_target(target);
  refuse_idle_export_flags(line, options.has_own_task);
  Console console(STDOUT_FILENO);
  const std::string source = weights_in(files[0], options.within, console);
  require_intact(source);
  if (target.ends_with(".onnx")) {
    Options with_weights = options;
    with_weights.weights = source;
    replace_file(target, extensions.task ? onnx_of_own_task(with_weights, extensions)
                                         : onnx_of_classifier(with_weights, extensions, console));
  } else {
    write_weights(source, target, options.form, console);
  }
  const auto size_of_file = [](const std::string& path) {
    uintmax_t bytes = 0;
    for (const std::string& file : files_of_weights(path)) bytes += fs::file_size(file);
    return readable_bytes(static_cast<int64_t>(bytes));
  };
  console.print(
      fmt::format("Wrote {} ({}, from {})", target, size_of_file(target), size_of_file(source)));
  return 0;
}

}  // namespace coppice::app
