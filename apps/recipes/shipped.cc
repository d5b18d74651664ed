#include "apps/recipes/shipped.h"

#include <cstdint>

namespace coppice::app {

// Defined by tools/embed_files.sh.
extern "C" {
struct EmbeddedRecipe {
  const char* bytes;
  uint64_t size;
};
extern const EmbeddedRecipe coppice_cifar10_toml;
extern const EmbeddedRecipe coppice_fashion_mnist_toml;
extern const EmbeddedRecipe coppice_imagenet_prune_toml;
extern const EmbeddedRecipe coppice_imagenet_resnet50_toml;
extern const EmbeddedRecipe coppice_lottery_toml;
}

std::map<std::string, std::string_view> shipped_recipes() {
  const auto text = [](const EmbeddedRecipe& file) {
    return std::string_view(file.bytes, file.size);
  };
  return {{"cifar10", text(coppice_cifar10_toml)},
          {"fashion-mnist", text(coppice_fashion_mnist_toml)},
          {"imagenet-prune", text(coppice_imagenet_prune_toml)},
          {"imagenet-resnet50", text(coppice_imagenet_resnet50_toml)},
          {"lottery", text(coppice_lottery_toml)}};
}

}  // namespace coppice::app
