#include "apps/options/option_table.h"

#include <algorithm>
#include <array>

namespace coppice::app {
namespace {

constexpr unsigned bit(Command command) { return 1U << static_cast<int>(command); }

constexpr unsigned kPrune = bit(Command::kPrune);
constexpr unsigned kEval = bit(Command::kEval);
constexpr unsigned kBench = bit(Command::kBenchStep);
constexpr unsigned kRuns = kPrune | bit(Command::kTrain);
constexpr unsigned kWithData = kRuns | kEval;
constexpr unsigned kWithSteps = kRuns | kBench;
constexpr unsigned kWithModel = kWithData | kBench;
constexpr unsigned kAll = kWithModel | bit(Command::kDoctor);

constexpr auto kCommands = std::to_array<CommandSpec>({
    {Command::kPrune, "prune", "Train, prune the smallest weights, rewind, and repeat",
     "--levels 10 --ranks 4 --out runs/sweep"},
    {Command::kTrain, "train", "Train one dense model", "--data /usr/share/datasets/fashion-mnist"},
    {Command::kEval, "eval", "Give the loss, top-1 and top-5 of saved weights",
     "--weights runs/sweep/levels/05/model.safetensors"},
    {Command::kBenchStep, "bench step", "Time a training step on random images",
     "--model resnet50 --image-size 224 --batch-size 16"},
    {Command::kDoctor, "doctor", "Check this machine, its kernels, collectives and training",
     "--ranks 4 --transport tcp"},
});

// clang-format off
constexpr auto kOptions = std::to_array<OptionSpec>({
    {"recipe", "FILE", &Options::recipe, kWithModel,
     "A TOML file of options, which flags override", 0, 0, false},
    {"out", "FOLDER", &Options::out, kRuns,
     "The run folder (default: a fresh one under runs/)", 0, 0, false},

    {"data", "FOLDER", &Options::data, kWithData,
     "IDX files, gzipped or not (default: a built-in sample of Fashion-MNIST)"},
    {"train-limit", "N", &Options::train_limit, kRuns, "Train on the first N images only", 1},
    {"eval-limit", "N", &Options::eval_limit, kWithData, "Evaluate on the first N images only", 1},
    {"mean", "X...", &Options::mean, kWithData,
     "Subtracted from pixel / 255; one value, or one a channel (default: the data's)", -1e9},
    {"std", "X...", &Options::std, kWithData, "Then divided by this (default: the data's)", 1e-9},
    {"augment", "none|flip|crop|crop-flip", &Options::augment, kRuns,
     "Random left-right flips, and crops after padding by 4 pixels"},

    {"model", "NAME", &Options::model, kWithModel, "One of the models listed below"},
    {"weights", "FILE", &Options::weights, kWithData, "A safetensors state dict to load"},
    {"seed", "N", &Options::seed, kWithSteps,
     "Decides initial weights, sample order, augmentation and dropout", 0, 9e18},

    {"epochs", "N", &Options::epochs, kRuns, "Passes over the data in a level", 1, 1e6},
    {"batch-size", "N", &Options::batch_size, kWithModel, "Images in a step, over all ranks", 1, 1e7},
    {"batch-size-per-rank", "N", &Options::batch_size_per_rank, kWithModel,
     "The same, for each rank", 1, 1e7},
    {"optimizer", "sgd|adam", &Options::optimizer, kWithSteps, "The update rule"},
    {"lr", "X", &Options::lr, kWithSteps,
     "The learning rate, which falls to 0 along a cosine (default: 0.1, or 0.001 for Adam)"},
    {"momentum", "X", &Options::momentum, kWithSteps, "SGD's momentum", 0, 1},
    {"nesterov", "", &Options::nesterov, kWithSteps, "Use Nesterov's form of SGD's momentum"},
    {"weight-decay", "X", &Options::weight_decay, kWithSteps, "The L2 penalty"},

    {"levels", "N", &Options::levels, kPrune, "Prunings after the dense level 0", 0, 1000},
    {"rate", "X", &Options::rate, kPrune,
     "The fraction of the remaining weights that each pruning removes", 0, 1},
    {"rewind-step", "K", &Options::rewind_step, kPrune,
     "The step of level 0 that later levels start from (default: a twentieth of its steps)", 0, 1e15},

    {"devices", "LIST", &Options::devices, kAll, "cpu, all, or GPU numbers such as 0,1"},
    {"ranks", "N", &Options::ranks, kAll,
     "Processes (default: one a GPU; on the CPU, 2 to train and 1 to evaluate or time)", 1, 256},
    {"threads", "N", &Options::threads, kAll,
     "Compute threads of each rank (default: its share of the cores)", 1, 1024},
    {"workers", "N", &Options::workers, kWithData, "Loader threads of each rank", 0, 1024},
    {"prefetch", "N", &Options::prefetch, kWithData, "Batches that the loader fills ahead", 1, 1024},
    {"precision", "fp32|bf16", &Options::precision, kAll,
     "Of activations; weights and sums stay fp32"},
    {"capture", "", &Options::capture, kWithSteps,
     "Record the training step and replay it: a CUDA graph on a GPU"},
    {"transport", "shm|tcp", &Options::transport, kAll, "Between CPU ranks: shared memory or TCP"},
    {"collectives", "native|ring", &Options::collectives, kAll,
     "Between GPUs: NCCL's own, or our ring over its send and receive"},
    {"timeout", "SECONDS", &Options::timeout, kAll,
     "How long a rank waits for a live peer", 1, 1e6},
    {"tf32", "", &Options::tf32, kWithModel, "Let a GPU round fp32 products' inputs to TF32"},
    {"time-convolutions", "", &Options::time_convolutions, kWithModel,
     "Let cuDNN choose by timing: faster, but the bits may differ between runs"},
    {"log-every", "N", &Options::log_every, kRuns, "Steps between logged losses", 1},

    {"predictions", "FILE", &Options::predictions, kEval,
     "Write a CSV of sample, label, prediction and confidence", 0, 0, false},

    {"image-size", "N", &Options::image_size, kBench, "The side of the images", 1, 16384},
    {"sparsity", "X", &Options::sparsity, kBench, "Prune this fraction of the weights first", 0, 1},
    {"steps", "N", &Options::steps, kBench, "Steps to time", 1, 1e6},
    {"warmup", "N", &Options::warmup, kBench, "Steps before those", 0, 1e6},
    {"json", "", &Options::json, kBench, "Print one JSON object", 0, 0, false},
});
// clang-format on

}  // namespace

std::span<const CommandSpec> all_commands() { return kCommands; }

const CommandSpec& spec_of(Command command) {
  return *std::ranges::find(kCommands, command, &CommandSpec::command);
}

std::span<const OptionSpec> all_options() { return kOptions; }

const OptionSpec* find_option(std::string name) {
  std::ranges::replace(name, '_', '-');
  const auto found = std::ranges::find(kOptions, name, &OptionSpec::name);
  return found == kOptions.end() ? nullptr : &*found;
}

bool OptionSpec::applies_to(Command command) const { return (commands & bit(command)) != 0; }

}  // namespace coppice::app
