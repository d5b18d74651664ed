#include <algorithm>
#include <array>
#include <iterator>

#include "apps/cli/checks.h"
#include "apps/cli/options.h"
#include "apps/cli/settings.h"
#include "base/strings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

struct Rule {
  std::string_view flags;  // With spaces between them.
  bool are_idle;
  std::string cause;
  std::string remedy;
};

// train.py has these too, and its users pass them whatever else they choose.
std::vector<Rule> training_rules(const Options& options) {
  using enum Scheduler;
  const Scheduler schedule = options.lr_scheduler;
  const std::string under_schedule = fmt::format("the schedule is {}", schedule);
  const std::string under_optimizer = fmt::format("the optimiser is {}", options.optimizer);
  const std::string at_the_end = fmt::format("the last epoch is {}", options.epochs);
  const bool is_sgd = options.optimizer == OptimizerKind::kSgd;
  const bool lacks_embeddings = std::ranges::any_of(
      std::array{"resnet", "resnext", "wide_resnet", "vgg", "mobilenet_v", "lenet300"},
      [&](const char* family) { return options.model.starts_with(family); });
  const bool is_stepped = options.has_step_schedule();
  const bool is_late = std::ranges::any_of(
      options.lr_milestones, [&](double at) { return at >= static_cast<double>(options.epochs); });
  return {
      {"momentum", !is_sgd && options.optimizer != OptimizerKind::kRmsProp, under_optimizer,
       "Add --optimizer sgd"},
      {"nesterov", !is_sgd, under_optimizer, "Add --optimizer sgd"},
      {"nesterov", options.momentum == 0, "the momentum is 0", "Give a --momentum"},
      {"betas", !options.uses_adam(), under_optimizer, "Add --optimizer adamw"},
      {"eps", is_sgd, under_optimizer, "Give another --optimizer"},
      {"lr-milestones", schedule != kMultiStep, under_schedule, "Add --lr-scheduler multistep"},
      {"lr-milestones", is_late, at_the_end + ", so a cut comes too late", "Give more --epochs"},
      {"lr-step-size", !is_stepped, under_schedule, "Add --lr-scheduler step"},
      {"lr-step-size lr-gamma",
       is_stepped && options.lr_warmup_epochs + options.lr_step_size >= options.epochs,
       at_the_end + ", so the first cut comes too late", "Give a smaller --lr-step-size"},
      {"lr-gamma", !is_stepped && schedule != kMultiStep && schedule != kExponentialLr,
       under_schedule, "Add --lr-scheduler step"},
      {"lr-min", schedule != kCosine && schedule != kCosineAnnealingLr && schedule != kTriangular,
       under_schedule, "Add --lr-scheduler cosine"},
      {"lr-warmup-method lr-warmup-decay", options.lr_warmup_epochs == 0, "there is no warm-up",
       "Add --lr-warmup-epochs"},
      {"model-ema-steps model-ema-decay", !options.model_ema, "there is no moving average",
       "Add --model-ema"},
      {"ra-magnitude", options.auto_augment != AutoAugment::kRa, "there is no RandAugment",
       "Add --auto-augment ra"},
      {"ra-reps", !options.ra_sampler, "no image is repeated", "Add --ra-sampler"},
      {"transformer-embedding-decay", lacks_embeddings, options.model + " has no embeddings",
       "Give another --model"},
      {"norm-weight-decay sync-bn", options.model == "lenet300", "lenet300 has no norm layers",
       "Give another --model"},
  };
}

std::vector<Rule> other_rules(const Options& options, const std::vector<Setting>& flagged) {
  const auto has = [&](const char* name) { return find_setting(flagged, name) != nullptr; };
  const auto is_above_0 = [&](const char* name) {
    return has(name) && find_setting(flagged, name)->words[0] != "0";
  };
  const bool paces_sparsity = has("sparsity") && !has("levels") && options.when == When::kEnd &&
                              options.branch.empty() && options.pattern.empty();
  const bool is_by_size = !options.thresholds.empty();
  return {
      {"between rewind-step rewind-epoch finetune-lr cycles optimizer lr momentum weight-decay "
       "lr-scheduler lr-warmup-epochs clip-grad-norm label-smoothing model-ema augment "
       "auto-augment "
       "random-erase mixup-alpha cutmix-alpha ra-sampler capture distill teacher",
       options.epochs == 0, "nothing is trained", "Give more --epochs"},
      {"calibration", options.epochs > 0 && !options.corrects_weights(),
       "training measures the norms", "Add --epochs 0 or --criterion sparsegpt"},
      {"criterion scope exclude rounds",
       options.command == Command::kTrain && options.sparsity == 0, "nothing is pruned",
       "Add --sparsity and --when"},
      {"criterion scope exclude pattern rounds", !options.masks_of.empty(),
       "--masks-of gives the masks", "Give --like instead"},
      {"scope", !options.like.empty(), "--like gives each layer's count",
       "Give --sparsities instead"},
      {"scope rounds", is_by_size, "--thresholds decide for each weight",
       "Give --sparsities instead"},
      {"rate", options.has_list() && !paces_sparsity && !options.rate_levels,
       "another option says how much each level removes", "Keep one of the two"},
      {"rate-levels", options.list().empty(), "no list follows", "Add --sparsities"},
      {"spare-layers", options.cuts_channels(), "a layer always keeps some channels",
       "Prune weights instead"},
      {"round-to", !options.cuts_channels(), "no channels are cut", "Add --pattern channels"},
      {"round-to", !options.followed_run().empty(), "another run gives the widths",
       "Give --flops instead"},
      {"gradual-from gradual-until gradual-prunings", options.when != When::kGradual,
       "pruning is not gradual", "Add --when gradual"},
      {"regrow-every regrow-fraction regrow-until", !options.regrow, "no weights regrow",
       "Add --regrow rigl"},
      {"finetune-lr", options.between != Between::kFinetune, "levels follow --lr",
       "Add --between finetune"},
      {"rewind-step rewind-epoch", !options.rewinds_rate(), "nothing is rewound",
       "Add --between rewind"},
      {"rewind-step rewind-epoch",
       options.when != When::kEnd && (is_above_0("rewind-step") || is_above_0("rewind-epoch")),
       "each level starts from step 0", "Give --when end"},
      {"distill",
       options.command == Command::kTrain && options.distills() && options.teacher.empty(),
       "'train' has no level to learn from", "Add --teacher"},
      {"teacher distill-temperature distill-weight", !options.distills(), "nothing is distilled",
       "Add --distill"},
      {"teacher-model", options.teacher.empty(), "no file is the teacher", "Add --teacher"},
      {"bare-weights", options.weights.empty(), "there are no weights", "Add --weights"},
      {"seed", has("seeds"), "--seeds is given too", "Keep one of the two"},
      {"powersgd-rank", options.compress != Compress::kPowerSgd, "PowerSGD is off",
       "Add --compress powersgd"},
      {"topk-share", options.compress != Compress::kTopK, "top-k is off", "Add --compress topk"},
      {"outer-lr outer-momentum", !options.local_steps, "there is no outer step",
       "Add --local-steps"},
      {"exact-until", !options.approximates_sums(), "all steps sum alike",
       "Add --compress powersgd"},
      {"trace-steps", !options.trace, "nothing is traced", "Add --trace"},
      {"tf32 time-convolutions", options.devices == "cpu", "it is for GPUs", "Add --devices all"},
      {"quality", options.records == Records::kRaw, "raw records lose nothing",
       "Give --records jpeg"},
  };
}

}  // namespace

void refuse_idle_flags(const Options& options, const std::vector<Setting>& flagged) {
  std::vector<Rule> rules = other_rules(options, flagged);
  if (!options.follows_torchvision) {
    std::ranges::copy(training_rules(options), std::back_inserter(rules));
  }
  for (const Rule& rule : rules) {
    for (const std::string& name : split(rule.flags, ' ')) {
      const Setting* flag = find_setting(flagged, name);
      if (!rule.are_idle || flag == nullptr) continue;
      // To leave a switch off asks for nothing.
      if (flag->words[0] == "false" && flag->option->get(Options()) == OptionValue(false)) continue;
      refuse_fmt("{}: would do nothing, since {}. {}, or leave it out.", flag->where, rule.cause,
                 rule.remedy);
    }
  }
}

}  // namespace coppice::app
