#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> training_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"epochs", "N", &Options::epochs, kRuns | kBenchLoader, "Passes over the data in a level", 1, 1e6},
    {"batch-size", "N", &Options::batch_size, kWithModel | kBenchLoader, "Images in a step, over all ranks; 64 to fine-tune", 1, 1e7},
    {"batch-size-per-rank", "N", &Options::batch_size_per_rank, kWithModel,
     "The same, for each rank", 1, 1e7},
    {"label-smoothing", "X", &Options::label_smoothing, kWithSteps,
     "The share of each training label that is spread over all classes", 0, 1},

    {"optimizer", "sgd|adam|adamw|adadelta", &Options::optimizer, kWithSteps, "The update rule; adamw to fine-tune --weights on new classes, unless --lr is given"},
    {"lr", "X", &Options::lr, kWithSteps,
     "The learning rate at its peak (default: 0.1 for SGD, 0.001 for Adam, 1 for Adadelta; to fine-tune --weights on new classes, a tenth of that, but for Adam only on a ViT)"},
    {"momentum", "X", &Options::momentum, kWithSteps, "SGD's momentum", 0, 1},
    {"nesterov", "", &Options::nesterov, kWithSteps, "Use Nesterov's form of SGD's momentum"},
    {"betas", "X X", &Options::betas, kWithSteps,
     "How slowly Adam's two moments move (default: 0.9 0.999)", 0, 0.999999999},
    {"eps", "X", &Options::eps, kWithSteps,
     "Keeps divisors above 0 (default: 1e-8 for Adam, 1e-6 for Adadelta)", 1e-30},
    {"weight-decay", "X", &Options::weight_decay, kWithSteps,
     "The L2 penalty, or AdamW's decoupled decay"},
    {"norm-weight-decay", "X", &Options::norm_weight_decay, kWithSteps,
     "Replaces it in norm layers"},
    {"bias-weight-decay", "X", &Options::bias_weight_decay, kWithSteps,
     "Replaces it for all biases, those of norm layers too"},
    {"transformer-embedding-decay", "X", &Options::transformer_embedding_decay, kWithSteps,
     "Replaces it for class tokens and position embeddings"},
    {"clip-grad-norm", "X", &Options::clip_grad_norm, kWithSteps,
     "Scale the gradient down to at most this L2 norm", 1e-30},

    {"lr-scheduler",
     "cosine|step|multistep|triangular|onecycle|constant|steplr|cosineannealinglr|exponentiallr",
     &Options::lr_scheduler, kRuns, "The last three are torchvision's, and move once an epoch"},
    {"lr-warmup-epochs", "N", &Options::lr_warmup_epochs, kRuns,
     "Epochs of warm-up before the schedule", 0, 1e6},
    {"lr-warmup-method", "linear|constant", &Options::lr_warmup_method, kRuns,
     "Whether the rate rises during them"},
    {"lr-warmup-decay", "X", &Options::lr_warmup_decay, kRuns,
     "The share of --lr that they start at", 0, 1},
    {"lr-step-size", "N", &Options::lr_step_size, kRuns,
     "Epochs between the cuts of a step schedule", 1, 1e6},
    {"lr-milestones", "N...", &Options::lr_milestones, kRuns,
     "The epochs after which multistep cuts", 0, 1e6},
    {"lr-gamma", "X", &Options::lr_gamma, kRuns, "What each cut multiplies the rate by", 0, 1},
    {"lr-min", "X", &Options::lr_min, kRuns, "Where a cosine or triangular schedule ends"},

    {"model-ema", "", &Options::model_ema, kRuns,
     "Keep a moving average of the model, and evaluate and save it too"},
    {"model-ema-steps", "N", &Options::model_ema_steps, kRuns, "Steps between its updates", 1},
    {"model-ema-decay", "X", &Options::model_ema_decay, kRuns,
     "Its decay, before torchvision's adjustment for batch size, steps and epochs", 0, 1},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
