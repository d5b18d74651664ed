#include "nn/models/models.h"

namespace coppice::nn {
namespace {

class LeNet300 : public Module {
 public:
  explicit LeNet300(const ModelSpec& spec)
      : fc1_(add<Linear>("fc1", spec.channels * spec.height * spec.width, 300)),
        fc2_(add<Linear>("fc2", 300, 100)),
        fc3_(add<Linear>("fc3", 100, spec.classes)) {}

  Variable forward(const Variable& images) override {
    return fc3_(relu(fc2_(relu(fc1_(flatten(images, 1))))));
  }

 private:
  Linear& fc1_;
  Linear& fc2_;
  Linear& fc3_;
};

}  // namespace

std::unique_ptr<Module> lenet300(const ModelSpec& spec) { return std::make_unique<LeNet300>(spec); }

}  // namespace coppice::nn
