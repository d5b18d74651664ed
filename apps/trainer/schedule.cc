#include "apps/trainer/schedule.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/text.h"

namespace coppice::app {
namespace {

using Curve = nn::Schedule::Shape;

struct NamedSchedule {
  std::string_view name;
  Curve shape;
  bool by_epoch = false;
};

constexpr auto kSchedules = std::to_array<NamedSchedule>({
    {"cosine", Curve::kCosine},
    {"step", Curve::kStep},
    {"multistep", Curve::kMultiStep},
    {"triangular", Curve::kTriangular},
    {"onecycle", Curve::kOneCycle},
    {"constant", Curve::kConstant},
    {"steplr", Curve::kStep, true},
    {"cosineannealinglr", Curve::kCosine, true},
    {"exponentiallr", Curve::kStep, true},
});

}  // namespace

nn::Schedule make_schedule(const Options& options, int64_t steps_per_epoch) {
  const auto* named = std::ranges::find(kSchedules, options.lr_scheduler, &NamedSchedule::name);
  if (named == kSchedules.end()) fail_fmt("--lr-scheduler: there is no {}", options.lr_scheduler);
  return {.base_rate = *options.lr,
          .epochs = options.epochs,
          .steps_per_epoch = steps_per_epoch,
          .shape = named->shape,
          .by_epoch = named->by_epoch,
          .warmup_epochs = options.lr_warmup_epochs,
          .warmup_factor = options.lr_warmup_decay,
          .warmup_rises = options.lr_warmup_method == "linear",
          .least_rate = options.lr_min,
          .gamma = options.lr_gamma,
          .step_epochs = named->name == "exponentiallr" ? 1 : options.lr_step_size,
          .milestones = {options.lr_milestones.begin(), options.lr_milestones.end()}};
}

std::optional<double> average_decay_at(const Options& options, int64_t step,
                                       int64_t steps_per_epoch) {
  if (!options.model_ema || step % steps_per_epoch % options.model_ema_steps != 0) return {};
  // Through the warm-up, and at the first update after it, the average is only a copy.
  if (step <= options.lr_warmup_epochs * steps_per_epoch) return 0;
  // This makes the average span the same share of any run, however many updates it has.
  const double adjustment = static_cast<double>(options.batch_size * options.model_ema_steps) /
                            static_cast<double>(options.epochs);
  return 1 - std::min(1.0, (1 - options.model_ema_decay) * adjustment);
}

}  // namespace coppice::app
