#pragma once

#include <memory>
#include <string>
#include <vector>

#include "apps/extensions.h"
#include "apps/options/options.h"

// Finds the models and criteria that options name: the built-in ones and the app's own.
namespace coppice::app {

std::vector<std::string> model_names(const Extensions& extensions);

// Not yet initialised.
std::unique_ptr<nn::Module> declare_model(const Options& options, const nn::ModelSpec& spec,
                                          const Extensions& extensions);

// The model of the options, drawn from their seed or loaded from their weights. A level's weights
// bring their masks. Under FSDP it is only declared, and shard_model() does the rest.
std::unique_ptr<nn::Module> make_model(Runtime& runtime, const Options& options,
                                       const nn::ModelSpec& spec, const Extensions& extensions);

std::unique_ptr<nn::Criterion> make_criterion(const Options& options, const Extensions& extensions);

// Throws whatever make_model() would throw in a rank, so that the user hears it once, and at once.
// It also refuses a level that is not as its run saved it.
void check_model(const Options& options, const nn::ModelSpec& spec, const Extensions& extensions);

}  // namespace coppice::app
