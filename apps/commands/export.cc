#include <unistd.h>

#include <filesystem>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/run/identity.h"
#include "apps/run/model_card.h"
#include "apps/run/weights.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "nn/prune/zeros.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice::app {

int export_command(const std::vector<std::string>& files, const Options& options) {
  namespace fs = std::filesystem;
  if (files.size() != 2) {
    refuse_input(
        "export: needs a level or a file, and the file to write, as in: export "
        "runs/sweep/levels/05 small.safetensors --form compact");
  }
  std::error_code error;
  const std::string source =
      fs::is_directory(files[0], error) ? files[0] + "/model.safetensors" : files[0];
  const std::string& target = files[1];
  if (const fs::path ending = fs::path(target).extension();
      !ending.empty() && ending != ".safetensors") {
    refuse_fmt(
        "{}: export writes only safetensors, not {} files. End the name in .safetensors; PyTorch "
        "reads that with safetensors.torch.load_file().",
        target, ending);
  }
  if (fs::exists(target, error)) {
    refuse_fmt("{}: exists, and is not overwritten. Give another name, or remove it.", target);
  }
  if (!fs::is_directory(fs::absolute(target).parent_path(), error)) {
    refuse_fmt("{}: its folder does not exist. Make that first.", target);
  }

  Runtime runtime(cpu_device());
  require_intact(source);
  // What is only inferred from a plain file's zeros is left for its next reader to infer.
  const nn::SparseState state =
      (options.form == Form::kPlain ? open_weights : open_pruned_weights)(runtime, source);
  for (const auto& [name, mask] : state.masks) {
    if (state.weights.contains(name) && state.weights.at(name).shape == mask.shape) continue;
    refuse_fmt("{}: the mask {} fits none of its weights. Restore both files.", source, name);
  }
  if (state.masks.empty() && options.form != Form::kPlain) {
    refuse_fmt("{}: has no masks, so only --form plain applies. Give a run's level.", source);
  }
  const LazyTensors tensors = options.form == Form::kPlain     ? state.weights
                              : options.form == Form::kPytorch ? nn::in_pytorch_form(state)
                                                               : nn::in_compact_form(state);
  ModelCard card = read_model_card(source);
  card.pruned.reset();
  if (options.form == Form::kPlain && !state.masks.empty()) card.pruned = nn::zero_runs_of(state);
  replace_file_with(target,
                    [&](ByteSink& file) { write_safetensors(&file, tensors, metadata_of(card)); });
  const auto size_of_file = [](const std::string& path) {
    return readable_bytes(static_cast<int64_t>(fs::file_size(path)));
  };
  Console(STDOUT_FILENO)
      .print(fmt::format("Wrote {} ({}, from {})", target, size_of_file(target),
                         size_of_file(source)));
  return 0;
}

}  // namespace coppice::app
