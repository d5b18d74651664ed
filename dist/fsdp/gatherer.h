#pragma once

#include <map>
#include <vector>

#include "dist/fsdp/unit.h"

namespace coppice::dist {

// Decides when units are gathered and freed, in passes of one direction. A unit is there while
// anyone holds it. One more is on its way: the one that came next in the last pass.
class Gatherer {
 public:
  // `direction` is a string literal. `expected` is a guess at the first pass.
  Gatherer(const char* direction, std::vector<Unit*> expected, DType precision, bool prefetches);

  void hold(Unit& unit);
  void release(Unit& unit);
  bool holds(Unit& unit) const { return holders_.contains(&unit); }

  // The units that this pass has needed so far, in order.
  const std::vector<Unit*>& needed() const { return needed_; }
  // Frees everything, since the weights may change before the next pass.
  void end_pass();
  // The same after a failure, when nothing may be waited for.
  void abandon_pass();

 private:
  void drop_prefetched();

  const char* direction_;
  DType precision_;
  bool prefetches_;
  std::vector<Unit*> expected_;
  std::vector<Unit*> needed_;
  std::map<Unit*, int> holders_;
  Unit* prefetched_ = nullptr;
};

}  // namespace coppice::dist
