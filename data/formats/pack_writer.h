#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/ledger.h"
#include "data/formats/pack_layout.h"
#include "data/image_source.h"

namespace coppice::data {

struct RecordSettings {
  RecordKind kind = RecordKind::kJpeg;
  int64_t max_side = 512;
  int quality = 90;
};

struct PackOptions {
  RecordSettings records;
  int threads = 1;   // The file does not depend on it.
  std::string root;  // Left off the start of the images' names.
  // Both are called on the caller's thread, in the order of the images. Without `on_bad_image`, the
  // first BadImage is thrown; with it, the image is left out.
  std::function<void()> on_image;
  std::function<void(const BadImage&)> on_bad_image;
  Ledger ledger;
};

struct PackResult {
  int64_t train_images = 0;
  int64_t test_images = 0;
  int64_t bytes = 0;
};

// Replaces `path` atomically. It holds the index in memory, and only a few images for each thread.
PackResult write_pack(const ImageSplits& splits, const std::string& path,
                      const PackOptions& options);

}  // namespace coppice::data
