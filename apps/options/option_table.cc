#include "apps/options/option_table.h"

#include <algorithm>
#include <array>

#include "apps/options/areas/areas.h"

namespace coppice::app {
namespace {

constexpr auto kCommands = std::to_array<CommandSpec>({
    {Command::kPrune, "prune", "[FLAGS]", "Train, prune the smallest weights, rewind, and repeat",
     "--levels 10 --ranks 4 --out runs/sweep"},
    {Command::kTrain, "train", "[FLAGS]", "Train one dense model",
     "--data /usr/share/datasets/fashion-mnist"},
    {Command::kEval, "eval", "--weights FILE [FLAGS]",
     "Give the loss, top-1 and top-5 of saved weights",
     "--weights runs/sweep/levels/05/model.safetensors"},
    {Command::kReport, "report", "FOLDER... [FLAGS]",
     "Write a page of plots on the runs in one FOLDER or several",
     "runs/magnitude runs/snip --page methods.html"},
    {Command::kExport, "export", "SRC DST [FLAGS]",
     "Write the weights and masks in SRC as DST, in another form",
     "runs/sweep/levels/05 small.safetensors --form compact"},
    {Command::kReproduce, "reproduce", "FOLDER [FLAGS]",
     "Run what a FOLDER records again, and compare the bits", "runs/sweep"},
    {Command::kBenchStep, "bench step", "[FLAGS]", "Time a training step on random images",
     "--model resnet50 --image-size 224 --batch-size 16"},
    {Command::kBenchAllreduce, "bench allreduce", "[FLAGS]",
     "Time all-reduces from 4 KiB to 256 MiB", "--ranks 4 --link 1gbit,200us --sizes 4096 1048576"},
    {Command::kBenchLoader, "bench loader", "[FLAGS]", "Time the training loader alone",
     "--data imagenet --workers 8"},
    {Command::kPack, "pack", "SRC DST [FLAGS]",
     "Write the data set SRC as DST, one file that loads faster", "imagenet imagenet.pack"},
    {Command::kDoctor, "doctor", "[FLAGS]",
     "Check this machine, its kernels, collectives and training", "--ranks 4 --transport tcp"},
    {Command::kStatus, "status", "FOLDER", "Say how a run is getting on, or why it ended",
     "runs/sweep"},
    {Command::kLaunch, "launch", "[FLAGS] [--] PROGRAM [ARGUMENTS]",
     "Start any program as the ranks of a job, as torchrun does",
     "--nproc-per-node 4 -- ./my_program --epochs 10"},
});

// The options that cannot change a trained weight. Any other is taken to. The data's own checksum
// stands in for its path.
constexpr auto kHarmless = std::to_array<std::string_view>({
    "bad-images",  // Up to the first bad image, both choices do the same.
    "checkpoint-activations",
    "checkpoint-every",
    "classes",
    "controls",
    "data",
    "eval-limit",
    "levels",
    "log-every",
    "memory-limit",
    "prefetch",
    "seeds",
    "threads",
    "timeout",
    "workers",
});

std::vector<OptionSpec> join_areas() {
  std::vector<OptionSpec> options;
  for (const std::span<const OptionSpec> area :
       {run_options(), data_options(), augment_options(), model_options(), training_options(),
        pruning_options(), experiment_options(), parallel_options(), sharding_options(),
        machine_options(), diagnosis_options(), bench_options()}) {
    options.insert(options.end(), area.begin(), area.end());
  }
  return options;
}

}  // namespace

std::span<const CommandSpec> all_commands() { return kCommands; }

const CommandSpec& spec_of(Command command) {
  return *std::ranges::find(kCommands, command, &CommandSpec::command);
}

std::span<const OptionSpec> all_options() {
  static const std::vector<OptionSpec> kOptions = join_areas();
  return kOptions;
}

const OptionSpec* find_option(std::string name) {
  std::ranges::replace(name, '_', '-');
  const std::span<const OptionSpec> options = all_options();
  const auto found = std::ranges::find(options, name, &OptionSpec::name);
  return found == options.end() ? nullptr : &*found;
}

bool never_changes_bits(std::string_view name) { return std::ranges::count(kHarmless, name) > 0; }

bool is_pruning_option(std::string_view name) {
  return name != "cycles" && std::ranges::count(pruning_options(), name, &OptionSpec::name) > 0;
}

bool OptionSpec::applies_to(Command command) const { return (commands & bit(command)) != 0; }

}  // namespace coppice::app
