#include "dist/fsdp/gatherer.h"

#include <utility>

#include "base/text.h"

namespace coppice::dist {

Gatherer::Gatherer(const char* direction, std::vector<Unit*> expected, DType precision,
                   bool prefetches)
    : direction_(direction),
      precision_(precision),
      prefetches_(prefetches),
      expected_(std::move(expected)) {}

void Gatherer::hold(Unit& unit) {
  if (holders_[&unit]++ > 0) return;
  if (prefetched_ != &unit) {
    drop_prefetched();
    unit.start_gather(precision_, fmt::format("for {}", direction_));
  }
  prefetched_ = nullptr;
  needed_.push_back(&unit);
  unit.finish_gather();

  const size_t next = needed_.size();
  const bool is_as_expected = next < expected_.size() && expected_[next - 1] == &unit;
  if (!prefetches_ || !is_as_expected || holds(*expected_[next])) return;
  prefetched_ = expected_[next];
  prefetched_->start_gather(precision_,
                            fmt::format("during the {} of {}", direction_, unit.name()));
}

void Gatherer::release(Unit& unit) {
  if (--holders_.at(&unit) > 0) return;
  holders_.erase(&unit);
  unit.free_gathered();
}

void Gatherer::drop_prefetched() {
  if (prefetched_ == nullptr) return;
  prefetched_->finish_gather();
  std::exchange(prefetched_, nullptr)->free_gathered();
}

void Gatherer::end_pass() {
  drop_prefetched();
  expected_ = needed_;
  abandon_pass();
}

void Gatherer::abandon_pass() {
  if (prefetched_ != nullptr) std::exchange(prefetched_, nullptr)->free_gathered();
  for (const auto& [unit, count] : holders_) unit->free_gathered();
  holders_.clear();
  needed_.clear();
}

}  // namespace coppice::dist
