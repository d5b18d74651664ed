#pragma once

#include <memory>
#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"

// The models that --model names: the built-in ones and the app's own.
namespace coppice::app {

std::vector<std::string> model_names(const Extensions& extensions);

// Not yet initialised.
std::unique_ptr<nn::Module> declare_model(const Options& options, const nn::ModelSpec& spec,
                                          const Extensions& extensions);

}  // namespace coppice::app
