#pragma once

#include <string>

// Models that are named as on the Hugging Face Hub, such as timm/resnet18.a1_in1k.
namespace coppice::app {

// The file that stands for a model in a folder, as a level or a snapshot has it: one of weights, or
// the index of their shards. It need not exist.
std::string weights_in_folder(const std::string& folder);

// For OWNER/NAME or OWNER/NAME@REVISION, or a path into a snapshot that the cache has lost: that
// file in Hugging Face's cache. Their client is run if it must be downloaded. "" for any other
// text.
std::string weights_from_hub(const std::string& name);

}  // namespace coppice::app
