#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.h"

// Everything that a command can be told, with its default. An option that is empty is worked out
// from the data and the machine, or does not apply. option_table.cc has their flags.
namespace coppice::app {

enum class Command {
  kPrune,
  kTrain,
  kEval,
  kBenchStep,
  kBenchAllreduce,
  kBenchLoader,
  kPack,
  kReport,
  kExport,
  kReproduce,
  kDoctor,
  kLaunch,
  kStatus,
  kPredict,
};

// An enum whose choices() gives its values' names on the command line, in order.
template <class T>
concept Choice = requires(T value) { choices(value); };

template <Choice T>
std::string to_string(const T& value) {
  return split(choices(value), '|').at(static_cast<size_t>(value));
}

// Where a run's options come from, and where its results go.
struct RunOptions {
  std::string recipe;
  std::string out;
  bool resume = false;
  std::string named_checkpoint;  // The file's name, if --resume gave one.
  // The run that this one resumes, branches from or repeats. It has settled how images are prepared
  // and labelled, whatever its --weights say.
  std::string earlier_run;
  double checkpoint_every = 300;
  int64_t log_every = 20;
  bool compact = false;
};

enum class Records { kAuto, kJpeg, kRaw };
constexpr const char* choices(Records) { return "auto|jpeg|raw"; }
enum class BadImages { kFail, kSkip };
constexpr const char* choices(BadImages) { return "fail|skip"; }

// Which samples are read.
struct DataOptions {
  std::string data;
  std::string classes;
  std::optional<double> val_fraction;
  std::optional<int64_t> train_limit;
  std::optional<int64_t> eval_limit;
  BadImages bad_images = BadImages::kFail;
  std::optional<int64_t> workers;
  int64_t prefetch = 2;
  std::string predictions;
  std::string pack_file;
  Records records = Records::kAuto;
  int64_t max_side = 512;
  int64_t quality = 90;
};

enum class Interpolation { kBilinear, kBicubic, kNearest };
constexpr const char* choices(Interpolation) { return "bilinear|bicubic|nearest"; }
enum class Augment { kNone, kFlip, kCrop, kCropFlip, kResizedCrop, kResizedCropFlip };
constexpr const char* choices(Augment) {
  return "none|flip|crop|crop-flip|resized-crop|resized-crop-flip";
}
enum class AutoAugment { kNone, kTaWide, kRa, kImageNet, kCifar10, kSvhn };
constexpr const char* choices(AutoAugment) { return "none|ta_wide|ra|imagenet|cifar10|svhn"; }

// What is done to images on their way to the model.
struct TransformOptions {
  std::vector<double> mean;
  std::vector<double> std;
  std::optional<int64_t> train_crop_size;
  std::optional<int64_t> val_resize_size;
  std::optional<int64_t> val_crop_size;
  bool squash = false;
  Interpolation interpolation = Interpolation::kBilinear;
  std::optional<Augment> augment;
  AutoAugment auto_augment = AutoAugment::kNone;
  std::optional<int64_t> ra_magnitude;
  double random_erase = 0;
  double mixup_alpha = 0;
  double cutmix_alpha = 0;
  bool ra_sampler = false;
  int64_t ra_reps = 3;
};

// The model and its first weights.
struct ModelOptions {
  std::string model = "resnet20";
  bool small_stem = false;
  std::string weights;
  bool bare_weights = false;
  std::string masks;
  int64_t seed = 1;
};

enum class OptimizerKind { kSgd, kAdam, kAdamW, kAdadelta, kRmsProp };
constexpr const char* choices(OptimizerKind) { return "sgd|adam|adamw|adadelta|rmsprop"; }
enum class Scheduler {
  kCosine,
  kStep,
  kMultiStep,
  kTriangular,
  kOneCycle,
  kConstant,
  kStepLr,
  kCosineAnnealingLr,
  kExponentialLr
};
constexpr const char* choices(Scheduler) {
  return "cosine|step|multistep|triangular|onecycle|constant|steplr|cosineannealinglr|"
         "exponentiallr";
}
enum class Warmup { kLinear, kConstant };
constexpr const char* choices(Warmup) { return "linear|constant"; }

// The length of a level, and its update rule.
struct TrainingOptions {
  int64_t level_epochs() const { return epochs * cycles; }
  bool uses_adam() const {
    return optimizer == OptimizerKind::kAdam || optimizer == OptimizerKind::kAdamW;
  }
  bool has_step_schedule() const {
    return lr_scheduler == Scheduler::kStep || lr_scheduler == Scheduler::kStepLr;
  }
  bool distills() const { return distill.value_or(!teacher.empty()); }

  int64_t epochs = 3;
  int64_t cycles = 1;
  int64_t batch_size = 128;
  std::optional<int64_t> batch_size_per_rank;
  double label_smoothing = 0;
  OptimizerKind optimizer = OptimizerKind::kSgd;
  std::optional<double> lr;
  double momentum = 0.9;
  bool nesterov = false;
  std::vector<double> betas;
  std::optional<double> eps;
  double weight_decay = 1e-4;
  std::optional<double> norm_weight_decay;
  std::optional<double> bias_weight_decay;
  std::optional<double> transformer_embedding_decay;
  std::optional<double> clip_grad_norm;
  Scheduler lr_scheduler = Scheduler::kCosine;
  int64_t lr_warmup_epochs = 0;
  Warmup lr_warmup_method = Warmup::kLinear;
  double lr_warmup_decay = 0.01;
  int64_t lr_step_size = 30;
  std::vector<double> lr_milestones;
  double lr_gamma = 0.1;
  double lr_min = 0;
  bool model_ema = false;
  int64_t model_ema_steps = 32;
  double model_ema_decay = 0.99998;
  std::string freeze;
  std::optional<bool> distill;
  std::string teacher;
  std::string teacher_model;
  std::optional<double> distill_temperature;
  std::optional<double> distill_weight;
};

enum class Scope { kGlobal, kLayer, kErk };
constexpr const char* choices(Scope) { return "global|layer|erk"; }
enum class When { kEnd, kInit, kGradual };
constexpr const char* choices(When) { return "end|init|gradual"; }
enum class Regrow { kNone, kRigl, kSet };
constexpr const char* choices(Regrow) { return "none|rigl|set"; }
enum class Between { kRewind, kLrRewind, kFinetune, kReinit };
constexpr const char* choices(Between) { return "rewind|lr-rewind|finetune|reinit"; }

// Which weights go, when, and what happens between levels.
struct PruningOptions {
  // For `levels`, until it is known how long the list is that decides it.
  static constexpr int64_t kLevelsOfList = -1;

  // The run whose counts or masks each level takes, or "".
  const std::string& followed_run() const { return like.empty() ? masks_of : like; }
  bool cuts_channels() const { return pattern == "channels"; }
  bool corrects_weights() const { return criterion == "sparsegpt"; }
  // Whichever of --sparsities, --thresholds and --flops is given.
  const std::vector<double>& list() const {
    if (!flops.empty()) return flops;
    return thresholds.empty() ? sparsities : thresholds;
  }
  bool has_list() const { return !list().empty() || !followed_run().empty(); }
  // Where a level is in that list. Negative if it comes before the list.
  int64_t place_in_list(int64_t level) const {
    return level - branch_level - rate_levels.value_or(0) - 1;
  }
  bool rewinds_rate() const { return between == Between::kRewind || between == Between::kLrRewind; }
  bool keeps_rewind_point() const { return levels > 0 && between == Between::kRewind; }

  int64_t levels = 5;
  double rate = 0.2;
  double sparsity = 0;
  std::vector<double> sparsities;
  std::vector<double> thresholds;
  std::vector<double> flops;
  std::optional<int64_t> rate_levels;
  std::string like;
  std::string masks_of;
  std::string branch;
  int64_t branch_level = 0;  // The NN of that folder.
  std::string criterion = "magnitude";
  Scope scope = Scope::kGlobal;
  bool spare_layers = true;
  std::string exclude;
  std::string pattern;
  std::optional<int64_t> round_to;
  std::optional<int64_t> rounds;
  int64_t calibration = 1024;
  When when = When::kEnd;
  double gradual_from = 0.1;
  double gradual_until = 0.7;
  int64_t gradual_prunings = 20;
  std::optional<Regrow> regrow;  // Once resolved, these four are all set or all empty.
  std::optional<int64_t> regrow_every;
  std::optional<double> regrow_fraction;
  std::optional<double> regrow_until;
  Between between = Between::kRewind;
  std::optional<int64_t> rewind_step;
  std::optional<double> rewind_epoch;  // Until the data turns it into a step.
  std::optional<double> finetune_lr;
};

enum class Form { kPlain, kPytorch, kCompact, kFullSize };
constexpr const char* choices(Form) { return "plain|pytorch|compact|full-size"; }

// Runs that belong together, and what is made of them afterwards.
struct ExperimentOptions {
  bool is_experiment() const { return !seeds.empty() || !controls.empty() || !methods.empty(); }

  std::string methods;
  std::string method;             // Which of its recipe's methods this run is.
  bool prunes_dense_run = false;  // That method does not train, and needs the experiment's level 0.
  std::string curve_name;
  std::string renames;
  std::vector<double> seeds;
  std::string controls;
  std::optional<double> validation;
  double within = 0.5;
  std::string report_file;
  Form form = Form::kPlain;
};

enum class Precision { kFp32, kBf16 };
constexpr const char* choices(Precision) { return "fp32|bf16"; }
enum class Parallel { kDdp, kFsdp, kZero1 };
constexpr const char* choices(Parallel) { return "ddp|fsdp|zero1"; }
enum class Compress { kNone, kBf16, kPowerSgd, kTopK };
constexpr const char* choices(Compress) { return "none|bf16|powersgd|topk"; }
enum class Buffers { kMean, kBroadcast };
constexpr const char* choices(Buffers) { return "mean|broadcast"; }
enum class FsdpParameters { kAuto, kFp32, kBf16 };
constexpr const char* choices(FsdpParameters) { return "auto|fp32|bf16"; }

// How the ranks share a step.
struct ParallelOptions {
  bool uses_fsdp() const { return parallel == Parallel::kFsdp; }
  // Whether a method with state of its own takes over from the exact sum, at `exact_until`.
  bool approximates_sums() const {
    return compress == Compress::kPowerSgd || compress == Compress::kTopK || local_steps;
  }

  bool capture = false;
  std::optional<int64_t> shards;
  int64_t accumulate = 1;
  std::optional<double> bucket_mb;
  Compress compress = Compress::kNone;
  std::optional<int64_t> powersgd_rank;  // Once resolved, these six are set only if they apply.
  std::optional<double> topk_share;
  std::optional<int64_t> local_steps;
  std::optional<double> outer_lr;
  std::optional<double> outer_momentum;
  std::optional<double> exact_until;
  Buffers buffers = Buffers::kMean;
  bool sync_bn = false;
  bool checkpoint_activations = false;
  Parallel parallel = Parallel::kDdp;
  std::optional<int64_t> fsdp_unit_size;
  FsdpParameters fsdp_parameters = FsdpParameters::kAuto;
  Precision fsdp_reduction = Precision::kFp32;
};

enum class Transport { kAuto, kShm, kTcp, kMpi };
constexpr const char* choices(Transport) { return "auto|shm|tcp|mpi"; }
enum class Collectives { kNative, kRing };
constexpr const char* choices(Collectives) { return "native|ring"; }

// The devices and processes of a job, and how closely they are watched.
struct MachineOptions {
  bool uses_gpus() const { return devices != "cpu"; }

  std::string devices = "cpu";
  std::optional<int64_t> ranks;
  std::optional<int64_t> threads;
  Precision precision = Precision::kFp32;
  Transport transport = Transport::kAuto;
  Collectives collectives = Collectives::kNative;
  std::string interface;
  std::string link;
  int64_t max_restarts = 0;
  bool tf32 = false;
  bool time_convolutions = false;
  int64_t timeout = 1800;
  std::string memory_limit;
  bool trace = false;
  int64_t trace_steps = 20;
};

// What `bench` times.
struct BenchOptions {
  std::optional<int64_t> image_size;
  int64_t steps = 10;
  int64_t warmup = 3;
  bool forward_only = false;
  std::vector<double> sizes;
  bool json = false;
};

// read_options() and open_task() fill in those that follow from the machine and the data. From then
// on they are constant, and a part that needs only one group takes only that.
struct Options : RunOptions,
                 DataOptions,
                 TransformOptions,
                 ModelOptions,
                 TrainingOptions,
                 PruningOptions,
                 ExperimentOptions,
                 ParallelOptions,
                 MachineOptions,
                 BenchOptions {
  Command command = Command::kPrune;
  // The names of the options that an app, a recipe or a flag has set.
  std::set<std::string_view> chosen;
  // Whether the command line is that of torchvision's train.py, whose defaults then hold.
  bool follows_torchvision = false;
  // Whether the app has a Task of its own, in place of image classification.
  bool has_own_task = false;
};

}  // namespace coppice::app
