#include "dist/parallelism/step_check.h"

#include <functional>
#include <sstream>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "tensor/captured_step.h"

namespace coppice::dist {
namespace {

// For shares that were worked out in fp32.
constexpr double kRounding = 1e-6;

}  // namespace

StepCheck::StepCheck(const char* name, ProcessGroup& group, std::vector<nn::Parameter> replicated,
                     bool live_only)
    : name_(name), group_(group), masks_(std::move(replicated)), live_only_(live_only) {}

void StepCheck::add(const ShardLoss& pass) {
  own_.share += pass.share;
  own_.has_loss = own_.has_loss || pass.loss.is_defined();
}

void StepCheck::finish_step(bool has_joined) {
  Report own = std::exchange(own_, {});
  own.has_joined = has_joined;
  Runtime& runtime = group_->runtime();
  if (!runtime.is_capturing()) return compare(own);

  const std::string packed_for = live_only_ ? masks_.text() : "";
  CapturedStep::before_each_replay(runtime, [self = weak_from_this(), own, packed_for] {
    const std::shared_ptr<StepCheck> check = self.lock();
    // After the group has closed, the step's own collectives say so.
    if (!check || !check->group_->is_open()) return;
    check->compare(own);
    if (!check->live_only_ || check->masks_.text() == packed_for) return;
    fail(
        "CapturedStep::replay: with `live_only`, the step sends the gradients that were live when "
        "it was captured, and the masks have changed. Run it eagerly once, and capture it again.");
  });
}

void StepCheck::compare(Report own) {
  own.masks = std::hash<std::string>()(masks_.text());
  const std::string text =
      fmt::format("{} {:d} {:d} {}", own.share, own.has_loss, own.has_joined, own.masks);
  Report all;
  bool masks_differ = false;
  for (const std::string& received : group_->all_gather_text("the step's shares and masks", text)) {
    Report other;
    std::istringstream fields(received);
    fields.imbue(std::locale::classic());
    fields >> other.share >> other.has_loss >> other.has_joined >> other.masks;
    all.share += other.share;
    all.has_loss = all.has_loss || other.has_loss;
    all.has_joined = all.has_joined || other.has_joined;
    masks_differ = masks_differ || other.masks != own.masks;
  }
  if (masks_differ) {
    require_same_on_all_ranks(*group_,
                              fmt::format("{}: the masks, which every rank must set alike", name_),
                              masks_.text());
  }
  // Less than 1 is no mistake: ranks may have joined, and gradients may add up over several calls.
  if (all.share > 1 + kRounding) {
    fail_fmt(
        "{}: the shares of this step add up to {} over all ranks. A share is a pass's fraction of "
        "the whole batch: divide its samples by those of all ranks and passes.",
        name_, all.share);
  }
  if (all.share == 0 && all.has_loss && !all.has_joined) {
    fail_fmt(
        "{}: every share of this step is 0, and so is its gradient. A share is a fraction, such as "
        "1.0 / group.size(): an integer division gives 0. Skip a step with no samples.",
        name_);
  }
}

}  // namespace coppice::dist
