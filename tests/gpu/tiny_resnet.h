#pragma once

#include "nn/models/models.h"

namespace coppice::test {

// Two stages of one block, so that it has both kinds of shortcut. The stand-in is slow.
inline std::unique_ptr<nn::Module> tiny_resnet(const nn::ModelSpec& spec) {
  return nn::resnet(spec,
                    {nn::ResNetConfig::Family::kCifar, nn::ResNetConfig::Block::kBasic, {1, 1}});
}

}  // namespace coppice::test
