#include "tests/data/formats/samples.h"

#include <zlib.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/gzip_reader.h"
#include "data/formats/image_file.h"

namespace coppice::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFixtures = "tests/data/formats/fixtures/";

}  // namespace

std::string image_fixture(const std::string& name) { return read_file(kFixtures + name, 1 << 20); }

std::vector<std::string> image_fixture_names() {
  std::set<std::string> names;
  for (const fs::path& path : fs::directory_iterator(kFixtures)) {
    if (data::has_image_extension(path.native())) names.insert(path.filename());
  }
  return {names.begin(), names.end()};
}

std::string photo(data::ImageSize size, int shade, int quality) {
  std::vector<uint8_t> pixels;
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      for (int channel = 0; channel < 3; ++channel) {
        pixels.push_back(std::lround(128 + 90 * std::sin(x / 19.0 + y / 13.0 + channel + shade)));
      }
    }
  }
  return data::encode_jpeg({pixels.data(), size.height, size.width, 3, 3 * size.width},
                           {.quality = quality, .halves_colour = false});
}

std::string idx(const std::vector<uint32_t>& shape, const std::vector<uint8_t>& elements) {
  std::string file = {0, 0, 8, static_cast<char>(shape.size())};
  for (const uint32_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file.append(elements.begin(), elements.end());
}

std::string gzip(std::string content) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string file(deflateBound(&stream, content.size()) + 16, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(content.data());
  stream.avail_in = content.size();
  stream.next_out = reinterpret_cast<Bytef*>(file.data());
  stream.avail_out = file.size();
  const int status = deflate(&stream, Z_FINISH);
  file.resize(stream.total_out);
  deflateEnd(&stream);
  if (status != Z_STREAM_END) fail_fmt("gzip: {}", zError(status));
  return file;
}

std::string shard() {
  std::string tar;
  data::GzipReader("", image_fixture("shard.tar.gz")).append_to(tar, 1 << 20);
  return tar;
}

std::string cifar_record(const std::vector<char>& labels) {
  std::string record(labels.begin(), labels.end());
  for (const char value : {'\1', '\2', '\3'}) record.append(1024, value);
  record[labels.size() + 1] = 9;
  record.back() = labels.back();
  return record;
}

std::string write_files(const std::string& folder, const Files& files) {
  for (const auto& [name, content] : files) {
    const fs::path path = fs::path(folder) / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << content;
  }
  return folder;
}

Files with_photos(const std::vector<std::string>& names, Files others) {
  int shade = 0;
  for (const std::string& name : names) others[name] = photo({8, 70}, ++shade);
  return others;
}

std::vector<uint8_t> pixels_of(const data::ImageSource& source, int64_t index) {
  std::vector<uint8_t> scratch;
  const std::span<const uint8_t> pixels = source.pixels(index, scratch);
  return {pixels.begin(), pixels.end()};
}

std::vector<int64_t> labels_of(const data::ImageSource& source) {
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < source.size(); ++i) labels.push_back(source.label(i));
  return labels;
}

std::vector<std::string> names_of(const data::ImageSource& source) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < source.size(); ++i) names.push_back(source.name(i));
  return names;
}

}  // namespace coppice::test
