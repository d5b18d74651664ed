#pragma once

#include <memory>
#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"

// The models that --model names: the built-in ones and the app's own.
namespace coppice::app {

std::vector<std::string> model_names(const Extensions& extensions);

bool is_for_imagenet(const std::string& model);

// Colour images, and the classes of ImageNet or CIFAR-10, whichever the model was designed for. A
// file of weights or masks has the last word on both.
nn::ModelSpec spec_without_data(const Options& options, data::ImageSize size,
                                const Extensions& extensions);

// Not yet initialised.
std::unique_ptr<nn::Module> declare_model(const Options& options, const nn::ModelSpec& spec,
                                          const Extensions& extensions);

}  // namespace coppice::app
