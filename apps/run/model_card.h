#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nn/prune/channels.h"
#include "tensor/safetensors.h"

namespace coppice::app {

// Where a safetensors file has its card.
inline constexpr const char* kCardKey = "model_card";

// How a file names a model's tensors, if not as we do.
struct StoredNames {
  bool operator==(const StoredNames&) const = default;

  std::string prefix;  // "model."
  std::string naming;  // See nn::Naming.
};

// What a weights file says of itself. Whatever it does not say is empty, or 0.
struct ModelCard {
  bool has_image_size() const { return height > 0; }

  std::string source;  // The file that said it, for messages.
  std::string model;
  bool small_stem = false;

  // The images that it was trained on, and how evaluation prepares them.
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t val_resize_size = 0;
  int64_t val_crop_size = 0;
  bool squash = false;
  std::string interpolation;
  std::vector<double> mean;
  std::vector<double> std;

  int64_t classes = 0;
  std::vector<std::string> class_names;  // By output.
  std::string class_names_sha256;        // All that the first release's runs kept of them.
  // A publisher's names are for people to read, and need not be those of any folders.
  bool is_published = false;

  // What a published config asks for that Coppice's model of that name does not do.
  std::string unsupported;

  // If the run held its test images out of the training images: their share, and the data's
  // checksum.
  double val_fraction = 0;
  std::string data_checksum;

  // Those of the weights that it began as, and that its exports have.
  StoredNames names;

  // See nn::ZeroRuns.
  std::optional<std::map<std::string, std::vector<int64_t>>> pruned;
  nn::KeptChannels kept_channels;
};

// For a safetensors header. docs/formats.md describes it.
SafetensorsMetadata metadata_of(const ModelCard& card);

// For ONNX: each key that the card has, but for those on pruning, with a text or else JSON.
std::map<std::string, std::string> texts_of(const ModelCard& card);

// As a card has them. The inverse throws an InputError that starts with `source`.
std::string json_of(const nn::KeptChannels& kept);
nn::KeptChannels kept_channels_in(const std::string& json, const std::string& source);

// The card in the file. For a file with none, what its run's manifest says if it is a level, or
// else a published model's config beside it. Throws InputError if one of those is damaged.
ModelCard read_model_card(const std::string& weights);
// Only that in the file.
ModelCard read_own_card(const std::string& weights);

// Those of the run's outputs, from its manifest.
std::vector<std::string> class_names_of_run(const std::string& run_folder);

// A name as JSON keeps it: bytes that are not UTF-8 are replaced.
std::string as_stored_name(const std::string& name);

}  // namespace coppice::app
