#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/image_source.h"

// Files for the tests and fuzzers of the data formats.
namespace coppice::test {

using Files = std::map<std::string, std::string>;  // Content by relative path.

// A file of tests/data/formats/fixtures.
std::string image_fixture(const std::string& name);
std::vector<std::string> image_fixture_names();

// Smooth, and different for each `shade`.
std::string photo(data::ImageSize size, int shade = 0, int quality = 95);

std::string idx(const std::vector<uint32_t>& shape, const std::vector<uint8_t>& elements);
std::string gzip(std::string content);
// A tar from WebDataset's writer: colour.png with the label 2, and lossy.webp with 0.
std::string shard();
// Label bytes, and then planes that hold 1, 2 and 3 but for a second red pixel of 9, and a last
// blue one that is the label.
std::string cifar_record(const std::vector<char>& labels);

// Adds a different photo under each name.
Files with_photos(const std::vector<std::string>& names, Files others = {});

// Makes the folders that they need, and returns `folder`.
std::string write_files(const std::string& folder, const Files& files);

std::vector<uint8_t> pixels_of(const data::ImageSource& source, int64_t index);
std::vector<int64_t> labels_of(const data::ImageSource& source);
std::vector<std::string> names_of(const data::ImageSource& source);

}  // namespace coppice::test
