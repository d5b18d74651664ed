#include "apps/trainer/catalog.h"

#include "apps/options/settings.h"
#include "apps/output/run_folder.h"
#include "base/error.h"
#include "nn/models/models.h"
#include "nn/prune/masks.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

std::map<std::string, ModelFactory> all_models(const Extensions& extensions) {
  std::map<std::string, ModelFactory> models = extensions.models;
  models.insert({{"lenet300", nn::lenet300},
                 {"resnet18", nn::resnet18},
                 {"resnet20", nn::resnet20},
                 {"resnet50", nn::resnet50}});
  return models;
}

std::unique_ptr<nn::Module> declare_model(const std::string& name, const nn::ModelSpec& spec,
                                          const Extensions& extensions) {
  const std::map<std::string, ModelFactory> models = all_models(extensions);
  if (!models.contains(name)) {
    const std::vector<std::string> names = model_names(extensions);
    refuse_input("--model: there is no '", name, "' among ", join(names, ", "), '.',
                 suggest(name, names));
  }
  std::unique_ptr<nn::Module> model = models.at(name)(spec);
  if (!model) fail("--model ", name, ": its factory returned no model");
  return model;
}

}  // namespace

std::vector<std::string> model_names(const Extensions& extensions) {
  std::vector<std::string> names;
  for (const auto& [name, factory] : all_models(extensions)) names.push_back(name);
  return names;
}

std::unique_ptr<nn::Module> make_model(Runtime& runtime, const Options& options,
                                       const nn::ModelSpec& spec, const Extensions& extensions) {
  std::unique_ptr<nn::Module> model = declare_model(options.model, spec, extensions);
  model->initialize(runtime, options.seed);
  if (!options.weights.empty()) {
    model->load_state_dict(load_safetensors(runtime, options.weights), options.weights);
    const std::string masks = RunFolder::masks_beside(options.weights);
    if (!masks.empty()) nn::load_masks(*model, load_safetensors(runtime, masks), masks);
  }
  return model;
}

void check_model(const Options& options, const nn::ModelSpec& spec, const Extensions& extensions) {
  declare_model(options.model, spec, extensions);
  if (options.weights.empty()) return;
  Runtime runtime(cpu_device());
  make_model(runtime, options, spec, extensions);
}

}  // namespace coppice::app
