#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/image_source.h"

// WebDataset: tar files, plain or gzipped, in which a sample is KEY.jpg beside KEY.cls or KEY.json.
namespace coppice::data {

inline constexpr int64_t kMaxShardClasses = 1 << 20;

bool is_tar(const std::string& path);

// The tars in a folder and in its folders of splits, relative to it.
std::vector<std::string> list_shards(const std::string& folder);

// Those called val, or else test, are the test split. A label is the number in KEY.cls, or else a
// number or a name in KEY.json. Gzipped tars are inflated into a temporary file. Throws InputError.
ImageSplits open_shards(const std::string& folder, const std::vector<std::string>& shards);

}  // namespace coppice::data
