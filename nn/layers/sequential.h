#pragma once

#include <string>
#include <utility>
#include <vector>

#include "nn/module.h"

namespace coppice::nn {

// Runs its layers in turn. They are named "0", "1" and so on.
class Sequential : public Module {
 public:
  // Builds a layer at the end: model.append<Linear>(784, 10).
  template <class Layer, class... Arguments>
  Layer& append(Arguments&&... arguments) {
    return append_as<Layer>(std::to_string(layers_.size()), std::forward<Arguments>(arguments)...);
  }

  // The same, under a name of your choice.
  template <class Layer, class... Arguments>
  Layer& append_as(std::string name, Arguments&&... arguments) {
    auto& layer = add<Layer>(std::move(name), std::forward<Arguments>(arguments)...);
    layers_.push_back(&layer);
    return layer;
  }

  Variable forward(const Variable& input) override {
    Variable x = input;
    for (Module* layer : layers_) x = (*layer)(x);
    return x;
  }

 private:
  std::vector<Module*> layers_;
};

}  // namespace coppice::nn
