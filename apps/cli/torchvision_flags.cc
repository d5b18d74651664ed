#include "apps/cli/torchvision_flags.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/strings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr auto kRenamed = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"-b", "batch-size-per-rank"},
    {"-j", "workers"},
    {"--data-path", "data"},
    {"--output-dir", "out"},
    {"--print-freq", "log-every"},
    {"--wd", "weight-decay"},
});

struct Translation {
  std::string_view flag;
  std::string_view value;  // Empty for a switch, and "*" for any that no earlier row has.
  std::string_view ours;
  std::string_view refusal = {};
};

constexpr auto kTranslations = std::to_array<Translation>({
    {"--amp", "", "--precision=bf16"},
    {"--opt", "sgd", "--optimizer=sgd --no-nesterov"},
    {"--opt", "sgd_nesterov", "--optimizer=sgd --nesterov"},
    {"--opt", "adam", "--optimizer=adam"},
    {"--opt", "adamw", "--optimizer=adamw"},
    {"--opt", "adadelta", "--optimizer=adadelta"},
    {"--opt", "rmsprop", "--optimizer=rmsprop"},
    {"--opt", "*", "", "Give sgd, sgd_nesterov, adam, adamw, adadelta or rmsprop."},
    {"--device", "cpu", "--devices=cpu"},
    {"--device", "cuda", "--devices=all"},
    {"--device", "*", "", "Give cpu or cuda, or choose GPUs with --devices 0,1."},
    // These change nothing, since Coppice always does what they ask, or has no need of them.
    {"--cache-dataset", "", ""},
    {"--use-deterministic-algorithms", "", ""},
    {"--use-v2", "", ""},
    {"--backend", "pil", ""},
    {"--backend", "tensor", ""},
    {"--backend", "*", "", "Leave it out: Coppice decodes images itself."},
    {"--dist-url", "env://", ""},
    {"--dist-url", "*", "", "Set MASTER_ADDR and MASTER_PORT, as torchrun does."},
    {"--world-size", "1", ""},
    {"--world-size", "*", "", "Give --ranks, or start the ranks with a launcher."},
    {"--start-epoch", "0", ""},
    {"--start-epoch", "*", "", "Give --resume, which finds the epoch itself."},
    {"--test-only", "", "", "Use the command 'eval', with --weights."},
    {"--augmix-severity", "*", "", "It belongs to AugMix. Use --auto-augment ta_wide."},
});

bool has_data_path(const std::vector<Setting>& flagged) {
  return std::ranges::count(flagged, "--data-path", &Setting::where) > 0;
}

}  // namespace

std::string_view torchvision_name_for(std::string_view option) {
  const auto* row =
      std::ranges::find(kRenamed, option, [](const auto& names) { return names.second; });
  return row == kRenamed.end() ? "" : row->first;
}

std::vector<ForeignFlag> foreign_flags() {
  std::vector<ForeignFlag> flags;
  for (const Translation& row : kTranslations) {
    if (flags.empty() || flags.back().flag != row.flag)
      flags.push_back({row.flag, !row.value.empty()});
  }
  return flags;
}

std::vector<std::string> ForeignFlag::translate(const std::string& value) const {
  if (takes_value == value.empty()) {
    refuse_fmt("{}{}", flag, takes_value ? ": needs a value" : ": takes no value");
  }
  const auto* row = std::ranges::find_if(kTranslations, [&](const Translation& known) {
    return known.flag == flag && (known.value == lower_case(value) || known.value == "*");
  });
  if (!row->refusal.empty()) {
    refuse_fmt("{}{}{}: Coppice does not have this. {}", flag, takes_value ? " " : "", value,
               row->refusal);
  }
  return row->ours.empty() ? std::vector<std::string>() : split(row->ours, ' ');
}

bool is_torchvision_line(const std::vector<Setting>& flagged) {
  return has_data_path(flagged) && find_setting(flagged, "recipe") == nullptr;
}

void count_batch_for_each_rank(Command command, std::vector<Setting>& flagged) {
  const OptionSpec* per_rank = find_option("batch-size-per-rank");
  if (!has_data_path(flagged) || !per_rank->applies_to(command)) return;
  for (Setting& setting : flagged) {
    if (setting.option->name == "batch-size") setting.option = per_rank;
  }
}

void require_plain_batch_size(const std::vector<std::string>& typed,
                              const std::vector<Setting>& flagged, int64_t ranks) {
  const Setting* size = find_setting(flagged, "batch-size");
  if (size == nullptr || ranks == 1) return;
  for (const std::string& flag : typed) {
    const bool is_theirs =
        std::ranges::count(kTranslations, flag, &Translation::flag) > 0 ||
        std::ranges::count(kRenamed, flag, [](const auto& names) { return names.first; }) > 0;
    if (!is_theirs) continue;
    refuse_fmt(
        "--batch-size: is ambiguous beside torchvision's {}, because torchvision counts it for "
        "each rank and Coppice over all. For each, write --batch-size-per-rank {}, or give the "
        "data "
        "as --data-path; for all, use only the flags that --help lists.",
        flag, join(size->words, " "));
  }
}

std::vector<std::string> torchvision_defaults() {
  return {"--model=resnet18",           "--epochs=90",
          "--batch-size-per-rank=32",   "--lr=0.1",
          "--lr-scheduler=steplr",      "--lr-warmup-method=constant",
          "--augment=resized-crop-flip"};
}

}  // namespace coppice::app
