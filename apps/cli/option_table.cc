#include "apps/cli/option_table.h"

#include <algorithm>

namespace coppice::app {
namespace {

constexpr unsigned bit(Command command) { return 1U << static_cast<int>(command); }

constexpr unsigned kPrune = bit(Command::kPrune);
constexpr unsigned kEval = bit(Command::kEval);
constexpr unsigned kBench = bit(Command::kBenchStep);
constexpr unsigned kBenchLoader = bit(Command::kBenchLoader);
constexpr unsigned kBenchAllreduce = bit(Command::kBenchAllreduce);
constexpr unsigned kPack = bit(Command::kPack);
constexpr unsigned kReport = bit(Command::kReport);
constexpr unsigned kExport = bit(Command::kExport);
constexpr unsigned kPredict = bit(Command::kPredict);
constexpr unsigned kShips = kExport | kPredict;
constexpr unsigned kRuns = kPrune | bit(Command::kTrain);
constexpr unsigned kWithData = kRuns | kEval;
constexpr unsigned kWithSteps = kRuns | kBench;
constexpr unsigned kWithModel = kWithData | kBench;
constexpr unsigned kAll = kWithModel | kPredict | bit(Command::kDoctor);
constexpr unsigned kWithRanks = kAll | kBenchAllreduce;
constexpr unsigned kLoads = kWithData | kBenchLoader;
constexpr unsigned kAugments = kRuns | kBenchLoader;
constexpr double kLongestSide = 16384;

template <class T>
OptionValue value_of(const T& stored) {
  if constexpr (requires { stored.has_value(); }) {
    return stored ? value_of(*stored) : OptionValue();
  } else if constexpr (Choice<T>) {
    return to_string(stored);
  } else if constexpr (requires { stored.empty(); }) {
    return stored.empty() ? OptionValue() : OptionValue(stored);
  } else {
    return stored;
  }
}

template <class T>
T without_optional(const T&);
template <class T>
T without_optional(const std::optional<T>&);

template <auto member, class T = decltype(without_optional(Options().*member))>
constexpr Field make_field() {
  using enum Field::Kind;
  Field made{.kind = std::is_same_v<T, bool>                  ? kSwitch
                     : std::is_same_v<T, int64_t>             ? kWhole
                     : std::is_same_v<T, double>              ? kNumber
                     : std::is_same_v<T, std::vector<double>> ? kList
                                                              : kText};
  if constexpr (Choice<T>) made.choices = choices(T());
  made.get = [](const Options& options) { return value_of(options.*member); };
  made.set = [](Options& options, const OptionValue& value) {
    if constexpr (Choice<T>) {
      const std::vector<std::string> names = split(choices(T()), '|');
      options.*member =
          static_cast<T>(std::ranges::find(names, std::get<std::string>(value)) - names.begin());
    } else {
      options.*member = std::get<T>(value);
    }
  };
  return made;
}

template <auto member>
constexpr Field field = make_field<member>();

std::vector<OptionSpec> declare_options() {
  std::vector<OptionSpec> options;
  const auto add = [&](std::string_view heading, std::initializer_list<OptionSpec> group) {
    for (const OptionSpec& option : group) options.emplace_back(option).heading = heading;
  };
  // clang-format off
  // {name, value, field, commands, traits, help, least, most}
  add("The run", {
    {"recipe", "FILE", field<&Options::recipe>, kWithModel | kBenchLoader, kPath | kNotInRecipe,
     "A TOML file of options, or a recipe listed below; flags override it"},
    {"out", "FOLDER", field<&Options::out>, kRuns, kMain | kPath | kNotInRecipe,
     "The run folder (default: a fresh one under runs/)"},
    {"resume", "", field<&Options::resume>, kRuns, kMain | kNotInRecipe,
     "Continue the run in --out, or start it if there is none; or continue --resume FOLDER"},
    {"checkpoint-every", "SECONDS", field<&Options::checkpoint_every>, kRuns, kKeepsBits,
     "The time between checkpoints, besides the one after each level"},
    {"log-every", "N", field<&Options::log_every>, kRuns, kKeepsBits, "Steps between logged losses", 1},
    {"compact", "", field<&Options::compact>, kRuns, kKeepsBits,
     "Store each level as its live values and a bit mask, in one file"},
  });
  add("Data", {
    {"data", "PATH", field<&Options::data>, kWithData | kBenchLoader | kExport,
     kMain | kKeepsBits | kPath | kExportsOwnTask,
     "Class folders, images with a table of labels, CIFAR batches, IDX files or a pack "
     "(default: a built-in sample of Fashion-MNIST)"},
    {"from", "SRC", field<&Options::data>, kPack, kNotInRecipe, "Anything that --data takes, or WebDataset shards"},
    {"to", "DST", field<&Options::pack_file>, kPack, kNotInRecipe, "The file to write"},
    {"classes", "FILE", field<&Options::classes>, kWithData | kBenchLoader | kPack | kShips, kKeepsBits | kImages | kPath,
     "A class on each line, in the order of the labels (default: the weights' own, or the sorted folders)"},
    {"val-fraction", "X", field<&Options::val_fraction>, kWithData | kBenchLoader | kPack, kImages,
     "Evaluate on this share of each class's training images (default: 0.1 if there are no others); 0 has eval "
     "score them all", 0, 1},
    {"train-limit", "N", field<&Options::train_limit>, kRuns | kBenchLoader, kImages, "Train on N images only", 1},
    {"eval-limit", "N", field<&Options::eval_limit>, kWithData, kKeepsBits | kImages, "Evaluate on N images only", 1},
    {"predictions", "FILE", field<&Options::predictions>, kEval | kPredict, kImages | kPath | kNotInRecipe,
     "Write a CSV with each image's prediction and confidence"},
    {"records", "", field<&Options::records>, kPack, 0,
     "How images are stored; auto is jpeg for photos and raw for small images"},
    {"max-side", "N", field<&Options::max_side>, kPack, 0, "Shrink images to fit N x N pixels", 1, 65500},
    {"quality", "N", field<&Options::quality>, kPack, 0, "Of the JPEG records that are encoded", 1, 100},
  });
  add("Transforms and loading", {
    {"mean", "X...", field<&Options::mean>, kLoads | kShips, kOnCard | kImages,
     "Subtracted from pixel / 255; one value, or one a channel (default: the weights' own, or ImageNet's for "
     "photos, or the training images')", -1e9},
    {"std", "X...", field<&Options::std>, kLoads | kShips, kOnCard | kImages,
     "Then divided by this (default: likewise)", 1e-9},
    {"train-crop-size", "N", field<&Options::train_crop_size>, kLoads, kOnCard | kImages,
     "The side of training images (default: the weights' own, or 224 for photos, or as stored)", 1, kLongestSide},
    {"val-resize-size", "N", field<&Options::val_resize_size>, kWithData | kShips, kOnCard | kImages,
     "Evaluation resizes the shorter side to this (default: the weights' own, or for photos 8/7 of the crop)", 1, kLongestSide},
    {"val-crop-size", "N", field<&Options::val_crop_size>, kWithData | kShips, kOnCard | kImages,
     "And then crops the centre to this (default: the size of training)", 1, kLongestSide},
    {"image-size", "N", field<&Options::image_size>, kBench | kBenchLoader | kShips, 0,
     "The side of the images (default: the weights' own; or 32 for a step, and --train-crop-size for the loader)", 1, 16384},
    {"squash", "", field<&Options::squash>, kWithData | kShips, kOnCard | kImages,
     "Resize the longer side to --val-resize-size too"},
    {"interpolation", "", field<&Options::interpolation>, kLoads | kShips, kOnCard | kImages,
     "For resizing, where the first two are antialiased, and for --auto-augment"},
    {"augment", "", field<&Options::augment>, kAugments, kImages,
     "Random flips, crops after padding by 4, or resized crops (default: resized-crop-flip if there is a crop "
     "size, crop-flip for CIFAR, else none)"},
    {"auto-augment", "", field<&Options::auto_augment>, kAugments, kImages,
     "TrivialAugment in its wide form, RandAugment, or AutoAugment's policy for a data set"},
    {"ra-magnitude", "N", field<&Options::ra_magnitude>, kAugments, kImages,
     "The strength of RandAugment's two operations (default: 9)", 0, 30},
    {"random-erase", "P", field<&Options::random_erase>, kAugments, kImages,
     "The probability of erasing a rectangle of an image", 0, 1},
    {"mixup-alpha", "X", field<&Options::mixup_alpha>, kAugments, kImages,
     "Blend pairs of images and their labels; 0 is off"},
    {"cutmix-alpha", "X", field<&Options::cutmix_alpha>, kAugments, kImages,
     "Paste a patch of one image on another; 0 is off"},
    {"ra-sampler", "", field<&Options::ra_sampler>, kAugments, kImages,
     "Repeated augmentation: a batch has each of its images several times"},
    {"ra-reps", "N", field<&Options::ra_reps>, kAugments, kImages, "How many times it has each", 1, 1e6},
    {"bad-images", "", field<&Options::bad_images>, kLoads | kPack | kPredict, kKeepsBits | kImages,
     "Stop at an image that cannot be read, or name it, count it and go on"},
    {"workers", "N", field<&Options::workers>, kLoads | kPredict, kKeepsBits | kPerMachine,
     "Loader threads of each rank (default: --threads, up to 16 with a crop size, else 1; on a GPU, up to 32 and 8)", 0, 1024},
    {"prefetch", "N", field<&Options::prefetch>, kLoads, kKeepsBits | kPerMachine,
     "Batches that the loader fills ahead", 1, 1024},
  });
  add("The model", {
    {"model", "NAME", field<&Options::model>, kWithModel | kShips, kMain | kOnCard,
     "One of those below, or that of --weights"},
    {"small-stem", "", field<&Options::small_stem>, kWithModel | kShips, kOnCard | kImages,
     "For images of about 32 pixels: start an ImageNet ResNet or ResNeXt with a 3x3 convolution and no pooling"},
    {"weights", "FILE", field<&Options::weights>, kWithModel | kPredict, kMain | kAlsoOnResume | kPath,
     "A .pth, a checkpoint, safetensors, a level's folder or a Hub name such as timm/resnet18.a1_in1k"},
    {"bare-weights", "", field<&Options::bare_weights>, kWithModel | kShips, 0,
     "Take only their tensors and masks: no card or config counts, and zeros are not masks"},
    {"masks", "FILE", field<&Options::masks>, kWithModel, kAlsoOnResume | kPath,
     "A file whose masks to start from: ours or torch.nn.utils.prune's"},
    {"seed", "N", field<&Options::seed>, kWithSteps, 0,
     "Decides initial weights, sample order, augmentation and dropout", 0, 9e18},
  });
  add("Training", {
    {"epochs", "N", field<&Options::epochs>, kRuns | kBenchLoader, kMain | kAlsoOnResume,
     "Passes over the data in a level; 0 prunes --weights with no training", 0, 1e6},
    {"batch-size", "N", field<&Options::batch_size>, kWithModel | kBenchLoader | kPredict, kMain,
     "Samples in a step, over all ranks; 64 to fine-tune", 1, 1e7},
    {"batch-size-per-rank", "N", field<&Options::batch_size_per_rank>, kWithModel, 0,
     "Samples in a step, for each rank", 1, 1e7},
    {"label-smoothing", "X", field<&Options::label_smoothing>, kWithSteps, kImages,
     "The share of each training label that is spread over all classes", 0, 1},
    {"optimizer", "", field<&Options::optimizer>, kWithSteps, 0,
     "The update rule; adamw to fine-tune --weights on new classes, unless --lr is given"},
    {"lr", "X", field<&Options::lr>, kWithSteps, kMain,
     "The learning rate at its peak (default: 0.1 for SGD, 0.001 for Adam, 1 for Adadelta, 0.01 for RMSprop; "
     "to fine-tune --weights on new classes, a tenth of that, but for Adam only on a ViT)"},
    {"momentum", "X", field<&Options::momentum>, kWithSteps, 0, "Of SGD or RMSprop", 0, 1},
    {"nesterov", "", field<&Options::nesterov>, kWithSteps, 0, "Use Nesterov's form of SGD's momentum"},
    {"betas", "X X", field<&Options::betas>, kWithSteps, 0,
     "How slowly Adam's two moments move (default: 0.9 0.999)", 0, 0.999999999},
    {"eps", "X", field<&Options::eps>, kWithSteps, 0,
     "Keeps divisors above 0 (default: 1e-8 for Adam, 1e-6 for Adadelta, 0.0316 for RMSprop)", 1e-30},
    {"weight-decay", "X", field<&Options::weight_decay>, kWithSteps, 0, "The L2 penalty, or AdamW's decoupled decay"},
    {"norm-weight-decay", "X", field<&Options::norm_weight_decay>, kWithSteps, 0, "Replaces it in norm layers"},
    {"bias-weight-decay", "X", field<&Options::bias_weight_decay>, kWithSteps, 0,
     "Replaces it for all biases, those of norm layers too"},
    {"transformer-embedding-decay", "X", field<&Options::transformer_embedding_decay>, kWithSteps, 0,
     "Replaces it for class tokens and position embeddings"},
    {"clip-grad-norm", "X", field<&Options::clip_grad_norm>, kWithSteps, 0,
     "Scale the gradient down to at most this L2 norm", 1e-30},
    {"lr-scheduler", "", field<&Options::lr_scheduler>, kRuns, 0,
     "The last three are torchvision's, and move once an epoch"},
    {"lr-warmup-epochs", "N", field<&Options::lr_warmup_epochs>, kRuns, 0,
     "Epochs of warm-up before the schedule", 0, 1e6},
    {"lr-warmup-method", "", field<&Options::lr_warmup_method>, kRuns, 0, "Whether the rate rises during them"},
    {"lr-warmup-decay", "X", field<&Options::lr_warmup_decay>, kRuns, 0,
     "The share of --lr that they start at", 0, 1},
    {"lr-step-size", "N", field<&Options::lr_step_size>, kRuns, 0,
     "Epochs between the cuts of a step schedule", 1, 1e6},
    {"lr-milestones", "N...", field<&Options::lr_milestones>, kRuns, 0,
     "The epochs after which multistep cuts", 0, 1e6},
    {"lr-gamma", "X", field<&Options::lr_gamma>, kRuns, 0, "What each cut multiplies the rate by", 0, 1},
    {"lr-min", "X", field<&Options::lr_min>, kRuns, 0, "Where a cosine or triangular schedule ends"},
    {"model-ema", "", field<&Options::model_ema>, kRuns, 0,
     "Keep a moving average of the model, and evaluate and save it too"},
    {"model-ema-steps", "N", field<&Options::model_ema_steps>, kRuns, 0, "Steps between its updates", 1},
    {"model-ema-decay", "X", field<&Options::model_ema_decay>, kRuns, 0,
     "Its decay, before torchvision's adjustment for batch size, steps and epochs", 0, 1},
  });
  add("Pruning", {
    {"levels", "N", field<&Options::levels>, kPrune, kMain | kKeepsBits | kPruning,
     "Prunings after the dense level 0", 0, 1000},
    {"rate", "X", field<&Options::rate>, kPrune, kMain | kPruning,
     "The fraction of the remaining weights, or for channels of the FLOPs, that each pruning removes", 0, 1},
    {"sparsity", "X", field<&Options::sparsity>, kWithSteps, kMain | kPruning,
     "The fraction of the weights that is gone in the end", 0, 1},
    {"flops", "X...", field<&Options::flops>, kPrune, kMain | kPruning,
     "Remove whole channels, until each level in turn has at most this share of the dense FLOPs", 1e-6, 1},
    {"sparsities", "X...", field<&Options::sparsities>, kPrune, kPruning, "The sparsity of each level in turn", 0, 1},
    {"thresholds", "X...", field<&Options::thresholds>, kPrune, kPruning,
     "For each level in turn, the magnitude below which weights go"},
    {"rate-levels", "N", field<&Options::rate_levels>, kPrune, kPruning,
     "Levels that go by --rate before a list begins", 0, 1000},
    {"like", "FOLDER", field<&Options::like>, kPrune, kPath | kPruning,
     "At each level, keep as many weights in each layer as that run did"},
    {"masks-of", "FOLDER", field<&Options::masks_of>, kPrune, kPath | kPruning,
     "At each level, take that run's very masks"},
    {"criterion", "NAME", field<&Options::criterion>, kRuns, kPruning,
     "What scores a weight: magnitude, lamp, random, snip, synflow or sparsegpt; a channel: magnitude, "
     "norm-scale, taylor or random; or the app's own"},
    {"scope", "", field<&Options::scope>, kRuns, kPruning,
     "All layers compete; or each loses the same share; or larger ones lose more. For channels, the default is "
     "layer"},
    {"spare-layers", "", field<&Options::spare_layers>, kRuns, kPruning,
     "Give a layer that --scope global would starve its erk share; on, unless --no-spare-layers"},
    {"exclude", "NAME...", field<&Options::exclude>, kRuns, kPruning,
     "Layers that stay dense, as patterns between commas: conv1,fc,*.downsample"},
    {"pattern", "KIND", field<&Options::pattern>, kRuns, kPruning,
     "What goes: channels, so that the model shrinks; all but N weights in every M, such as 2:4; or with none, "
     "any weight"},
    {"round-to", "N", field<&Options::round_to>, kPrune, kPruning,
     "A layer that loses channels keeps a multiple of N (default: 8, or 16 if it had 64 or more)", 1, 1e6},
    {"rounds", "N", field<&Options::rounds>, kRuns, kPruning,
     "Reach each level in N steps, with new scores for each (default: 1; 100 for synflow)", 1, 1e6},
    {"calibration", "N", field<&Options::calibration>, kPrune, kPruning,
     "Training samples for sparsegpt, and under --epochs 0 for measuring batch norms again; 0 leaves the norms"},
    {"when", "", field<&Options::when>, kRuns, kPruning,
     "Prune the last level's trained weights; or a dense model before it trains; or while it does"},
    {"gradual-from", "X", field<&Options::gradual_from>, kRuns, kPruning,
     "The share of a level's steps after which gradual pruning begins", 0, 1},
    {"gradual-until", "X", field<&Options::gradual_until>, kRuns, kPruning, "And by which it ends", 0, 1},
    {"gradual-prunings", "N", field<&Options::gradual_prunings>, kRuns, kPruning, "How often it prunes", 1, 1e6},
    {"regrow", "", field<&Options::regrow>, kRuns, kPruning,
     "While a sparse level trains, move its smallest weights to where the gradient is largest, or to random places"},
    {"regrow-every", "N", field<&Options::regrow_every>, kRuns, kPruning, "Steps between moves (default: 100)", 2},
    {"regrow-fraction", "X", field<&Options::regrow_fraction>, kRuns, kPruning,
     "The share of a layer's live weights that moves at first (default: 0.3)", 1e-6, 1},
    {"regrow-until", "X", field<&Options::regrow_until>, kRuns, kPruning,
     "The share of a level's steps over which that falls to 0, along a cosine (default: 0.75)", 1e-6, 1},
    {"between", "", field<&Options::between>, kPrune, kPruning,
     "After pruning: rewind everything; or only the learning rate; or go on at --finetune-lr; or draw new "
     "weights. To fine-tune --weights on new classes, the default is lr-rewind"},
    {"rewind-step", "K", field<&Options::rewind_step>, kPrune, kPruning,
     "The step of level 0 that later levels start from (default: a twentieth of its steps)", 0, 1e15},
    {"rewind-epoch", "X", field<&Options::rewind_epoch>, kPrune, kPruning,
     "The same, as the epochs that come before it", 0, 1e6},
    {"finetune-lr", "X", field<&Options::finetune_lr>, kPrune, kPruning,
     "The constant rate of --between finetune (default: a hundredth of --lr)"},
    {"cycles", "N", field<&Options::cycles>, kRuns, 0,
     "Pass through the epochs and their learning rates N times in each level", 1, 1000},
  });
  add("Distilling and freezing", {
    {"distill", "", field<&Options::distill>, kRuns, kPruning, "Train each pruned level against level 0's outputs too"},
    {"teacher", "FILE", field<&Options::teacher>, kRuns, kAlsoOnResume | kPath,
     "Train every level against this model's outputs instead: anything that --weights takes"},
    {"teacher-model", "NAME", field<&Options::teacher_model>, kRuns, kImages, "Its model, if the file does not show that"},
    {"distill-temperature", "X", field<&Options::distill_temperature>, kRuns, kPruning,
     "Divides both models' logits (default: 2)", 0.01, 1000},
    {"distill-weight", "X", field<&Options::distill_weight>, kRuns, kPruning,
     "The teacher's share of the loss; the labels have the rest (default: 0.5)", 0, 1},
    {"freeze", "NAME...", field<&Options::freeze>, kRuns, 0,
     "Layers that do not train, as patterns between commas: conv1,bn1,layer[12]; or none"},
  });
  add("Experiments and results", {
    {"methods", "NAME...", field<&Options::methods>, kPrune, kKeepsBits,
     "Compare these, in folders within --out: iterative, distill, gradual, rigl, set, one-shot, one-shot-magnitude, "
     "channels, or a FILE.toml of the options that make a method"},
    {"method", "NAME", field<&Options::method>, kPrune, kPath | kNotInRecipe,
     "With an experiment's --recipe, make one run of this method, as --methods does"},
    {"seeds", "N...", field<&Options::seeds>, kRuns, kKeepsBits,
     "Repeat the run with each of these seeds, in folders within --out", 0, 1e15},
    {"controls", "NAME...", field<&Options::controls>, kPrune, kKeepsBits,
     "Run these beside each seed: reinit (its masks, new weights), random (its counts, random masks)"},
    {"branch", "FOLDER", field<&Options::branch>, kPrune, kPath,
     "Go on from a finished level, RUN/levels/NN, with that run's options or others; or from each seed's, "
     "EXPERIMENT/levels/NN"},
    {"name", "TEXT", field<&Options::curve_name>, kRuns, kKeepsBits, "What reports call the run's curve"},
    {"rename", "NAME...", field<&Options::renames>, kReport, kNotInRecipe,
     "Each is OLD=NEW, where OLD is a method's name or a folder"},
    {"validation", "X", field<&Options::validation>, kRuns, kImages,
     "Keep this share of the training images aside, to choose a level by", 1e-6, 0.9},
    {"within", "POINTS", field<&Options::within>, kReport | kExport, kNotInRecipe,
     "How far top-1 may fall below the dense level's, and still match it", 0, 100},
    {"page", "FILE", field<&Options::report_file>, kReport, kPath | kNotInRecipe,
     "The file to write (default: report.html, in the folder if only one is given)"},
    {"form", "", field<&Options::form>, kExport, kNotInRecipe,
     "Zeros in place; torch.nn.utils.prune's weight_orig and weight_mask; live values and bits; or zeros for the "
     "channels that are cut, too"},
  });
  add("Parallelism", {
    {"capture", "", field<&Options::capture>, kWithSteps, kAlsoOnResume,
     "Record the training step and replay it: a CUDA graph on a GPU"},
    {"shards", "S", field<&Options::shards>, kWithModel, 0,
     "Cut each step into S parts, so that 1 to S ranks give the same bits", 1, 65536},
    {"accumulate", "N", field<&Options::accumulate>, kWithModel, 0,
     "Take each rank's part of a batch in N passes, to save memory", 1, 256},
    {"sync-bn", "", field<&Options::sync_bn>, kWithSteps, 0,
     "Take batch norm's statistics over all ranks, and not over each rank's own images"},
    {"bucket-mb", "X", field<&Options::bucket_mb>, kWithSteps, kAlsoOnResume,
     "MiB of gradients in one all-reduce (default: a quarter of the model, at most 25)", 0, 1e6},
    {"compress", "", field<&Options::compress>, kWithSteps, 0,
     "Send gradients as bf16, still added in fp32; or as low-rank factors; or only the largest"},
    {"powersgd-rank", "N", field<&Options::powersgd_rank>, kWithSteps, 0,
     "The columns of each layer's two factors (default: 4)", 1, 256},
    {"topk-share", "X", field<&Options::topk_share>, kWithSteps, 0,
     "The share of each layer's live gradients that a rank sends (default: 0.1)", 1e-9, 1},
    {"local-steps", "N", field<&Options::local_steps>, kWithSteps, 0,
     "Each rank trains alone, and DiLoCo's outer step joins them after N steps and after each epoch; 0 is off"},
    {"outer-lr", "X", field<&Options::outer_lr>, kWithSteps, 0,
     "The outer step's learning rate (default: 0.7 for Adam, else 1)", 1e-9, 100},
    {"outer-momentum", "X", field<&Options::outer_momentum>, kWithSteps, 0,
     "And its Nesterov momentum (default: 0.9 for Adam, else 0)", 0, 0.999999},
    {"exact-until", "X", field<&Options::exact_until>, kRuns, 0,
     "The share of a level's steps before powersgd, topk or --local-steps begins (default: 0.02)", 0, 1},
    {"buffers", "", field<&Options::buffers>, kWithSteps, 0,
     "Running statistics after a step: their mean over the shards, or the first shard's"},
    {"checkpoint-activations", "", field<&Options::checkpoint_activations>, kWithSteps, kKeepsBits,
     "Keep only each block's input, and run the block again in backward"},
    {"parallel", "", field<&Options::parallel>, kWithModel, 0,
     "Each rank holds the whole model and optimiser; or its share of both; or of the optimiser alone"},
    {"fsdp-unit-size", "N", field<&Options::fsdp_unit_size>, kWithModel, 0,
     "Gather modules of at least N weights at a time (default: one block)", 1, 1e15},
    {"fsdp-parameters", "", field<&Options::fsdp_parameters>, kWithModel, 0,
     "What FSDP gathers weights as; auto follows --precision"},
    {"fsdp-reduction", "", field<&Options::fsdp_reduction>, kWithSteps, 0,
     "What FSDP sends gradients as; they are still added in fp32"},
  });
  add("Devices and processes", {
    {"devices", "LIST", field<&Options::devices>, kWithRanks | kBenchLoader, kMain | kPerMachine | kAlsoOnResume,
     "cpu, all, or GPU numbers such as 0,1"},
    {"ranks", "N", field<&Options::ranks>, kWithRanks, kMain | kAlsoOnResume,
     "Processes (default: one a GPU; on the CPU, 2 to train and 1 to evaluate or time)", 1, 1024},
    {"threads", "N", field<&Options::threads>, kWithRanks | kPack, kKeepsBits | kPerMachine,
     "Compute threads of each rank (default: its share of the cores)", 1, 1024},
    {"precision", "", field<&Options::precision>, kAll, 0, "Of activations; weights and sums stay fp32"},
    {"transport", "", field<&Options::transport>, kWithRanks, kAlsoOnResume,
     "Between CPU ranks; auto is MPI under mpirun, else shared memory on one machine, else TCP"},
    {"collectives", "", field<&Options::collectives>, kWithRanks, kAlsoOnResume,
     "NCCL's or MPI's own, else two levels across machines; or always the plain ring"},
    {"interface", "NAME", field<&Options::interface>, kWithRanks, kPerMachine | kNotInRecipe,
     "For traffic between machines (default: the one that leads to rank 0)"},
    {"link", "RATE,LATENCY", field<&Options::link>, kWithRanks, kNotInRecipe,
     "Slow the transport between CPUs down to a network's speed, such as 1gbit,200us"},
    {"max-restarts", "N", field<&Options::max_restarts>, kRuns, kPerMachine | kNotInRecipe,
     "Times to resume by itself after a rank fails", 0, 1e6},
    {"tf32", "", field<&Options::tf32>, kWithModel, 0, "Let a GPU round fp32 products' inputs to TF32"},
    {"time-convolutions", "", field<&Options::time_convolutions>, kWithModel, 0,
     "Let cuDNN choose by timing: faster, but the bits may differ between runs"},
  });
  add("Diagnosis", {
    {"timeout", "SECONDS", field<&Options::timeout>, kWithRanks, kKeepsBits | kPerMachine,
     "How long a job may make no progress before it is ended", 1, 1e6},
    {"memory-limit", "SIZE", field<&Options::memory_limit>, kWithRanks, kKeepsBits | kPerMachine,
     "Host memory, such as 12G, at which a rank ends with an error instead of being killed"},
    {"trace", "", field<&Options::trace>, kWithSteps, kNotInRecipe,
     "Write trace.json, a timeline of all ranks' first steps, and print a summary"},
    {"trace-steps", "N", field<&Options::trace_steps>, kWithSteps, kNotInRecipe, "How many steps are traced", 1, 1e6},
  });
  add("Benchmarks", {
    {"steps", "N", field<&Options::steps>, kBench, 0, "Steps to time", 1, 1e6},
    {"warmup", "N", field<&Options::warmup>, kBench, 0, "Steps before those", 0, 1e6},
    {"forward-only", "", field<&Options::forward_only>, kBench, 0, "Time evaluation instead of training"},
    {"sizes", "BYTES...", field<&Options::sizes>, kBenchAllreduce, 0,
     "Of the tensors (default: 4 KiB to 256 MiB, by factors of 4)", 0, 1e11},
    {"json", "", field<&Options::json>, kBench | kBenchLoader | kBenchAllreduce, kNotInRecipe,
     "Print one JSON object"},
  });
  // clang-format on
  return options;
}

}  // namespace

std::span<const OptionSpec> all_options() {
  static const std::vector<OptionSpec> kOptions = declare_options();
  return kOptions;
}

const OptionSpec* find_option(std::string name) {
  std::ranges::replace(name, '_', '-');
  const std::span<const OptionSpec> options = all_options();
  const auto found = std::ranges::find(options, name, &OptionSpec::name);
  return found == options.end() ? nullptr : &*found;
}

bool has_trait(std::string_view name, unsigned any_of) {
  const OptionSpec* option = find_option(std::string(name));
  return option != nullptr && option->is(any_of);
}

}  // namespace coppice::app
