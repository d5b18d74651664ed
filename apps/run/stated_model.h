#pragma once

#include <string>
#include <vector>

// Variants of a model may have the very same tensors. Only a config or a trainer's settings tell.
namespace coppice::app {

// Our name for timm's, or else that name.
std::string model_for_timms(const std::string& architecture);

// Whether such an argument of timm's create_model() shows in the tensors, or acts only in training.
bool is_harmless_argument(const std::string& name);

// What a trainer's checkpoint says of its model. Both are empty if it says nothing.
struct StatedModel {
  std::string model;    // Empty if it is none of those that we have.
  std::string setting;  // That tells so: "args.model = resnetblur18".
};

StatedModel stated_model(const std::string& weights, const std::vector<std::string>& models);

}  // namespace coppice::app
