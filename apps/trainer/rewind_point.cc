#include "apps/trainer/rewind_point.h"

namespace coppice::app {

RewindPoint::RewindPoint(const Learner& learner) : learner_(learner) {
  for (const auto& [name, tensor] : learner.state())
    saved_[name] = tensor.clone(Purpose::kSnapshots);
}

void RewindPoint::save() const {
  for (const auto& [name, tensor] : learner_.state()) saved_.at(name).copy_from(tensor);
}

void RewindPoint::restore() const {
  for (const auto& [name, tensor] : learner_.state()) tensor.copy_from(saved_.at(name));
  learner_.rule().apply_masks();
}

}  // namespace coppice::app
