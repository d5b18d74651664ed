#include "data/formats/shards.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "data/formats/folder_images.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_file.h"
#include "data/formats/image_finder.h"
#include "data/formats/spellings.h"
#include "data/formats/table_rows.h"

namespace coppice::data {
namespace {

constexpr int64_t kBlockBytes = 512;
constexpr int64_t kMaxLabelBytes = 64;
constexpr int64_t kMaxJsonBytes = 1 << 20;

// The regular files of a tar. zlib reads it, and passes on as it is one that is not gzipped.
class TarReader {
 public:
  explicit TarReader(std::string path)
      : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
    if (!file_)
      refuse_fmt("{}: cannot read: {}. Check its permissions.", path_, system_message(errno));
    archive_read_support_format_tar(tar_.get());
    require(archive_read_open2(tar_.get(), this, nullptr, on_read, on_skip, nullptr) == ARCHIVE_OK);
  }
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;

  // False after the last.
  bool next() {
    for (;;) {
      const int status = archive_read_next_header(tar_.get(), &entry_);
      if (status == ARCHIVE_EOF) break;
      // A name that the locale cannot spell is a warning, and keeps its bytes.
      require(status >= ARCHIVE_WARN && archive_entry_pathname(entry_) != nullptr && size() >= 0);
      end_ = position() + std::min(size(), int64_t{1} << 60);
      if (archive_entry_filetype(entry_) == AE_IFREG && archive_entry_hardlink(entry_) == nullptr)
        return true;
    }
    // libarchive does not miss the blocks of zeros that end a whole tar, nor read on to the
    // checksum.
    require(position() >= end_ + kBlockBytes);
    const void* unused = nullptr;
    while (is_gzipped() && on_read(nullptr, this, &unused) > 0) continue;
    require(zlib_status() == Z_OK);
    return false;
  }

  std::string name() const { return archive_entry_pathname(entry_); }
  int64_t size() const { return archive_entry_size(entry_); }
  int64_t position() const { return archive_filter_bytes(tar_.get(), 0); }
  bool is_gzipped() const { return gzdirect(file_.get()) == 0; }
  bool is_sparse() const { return archive_entry_sparse_count(entry_) > 0; }

  std::string read(int64_t most) {
    std::string content(std::min(size(), most), '\0');
    require(archive_read_data(tar_.get(), content.data(), content.size()) == std::ssize(content));
    return content;
  }

 private:
  int zlib_status() const {
    int status = Z_OK;
    gzerror(file_.get(), &status);
    return status;
  }

  void require(bool has_worked) const {
    if (!has_worked)
      refuse_fmt("{}: is truncated, damaged, or no tar file. Download or copy it again.", path_);
  }

  static la_ssize_t on_read(archive*, void* handle, const void** bytes) {
    TarReader& self = *static_cast<TarReader*>(handle);
    *bytes = self.buffer_.data();
    return gzread(self.file_.get(), self.buffer_.data(), self.buffer_.size());
  }

  static la_int64_t on_skip(archive*, void* handle, la_int64_t bytes) {
    return gzseek(static_cast<TarReader*>(handle)->file_.get(), bytes, SEEK_CUR) < 0 ? 0 : bytes;
  }

  std::string path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
  std::unique_ptr<archive, decltype(&archive_read_free)> tar_{archive_read_new(),
                                                              archive_read_free};
  archive_entry* entry_ = nullptr;
  int64_t end_ = 0;  // Of the last file.
  std::array<char, 16 << 10> buffer_{};
};

std::string whole_number_in(std::string text, const std::string& where) {
  std::erase_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  const double number = number_in(text).value_or(-1);
  if (number < 0 || number >= kMaxShardClasses || number != static_cast<int>(number)) {
    refuse_fmt("{} holds no whole number from 0 to {}. Leave out shards that have no labels.",
               where, with_commas(kMaxShardClasses - 1));
  }
  return std::to_string(static_cast<int>(number));
}

std::string label_in_json(const std::string& text, const std::string& where) {
  using Json = nlohmann::json;
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Json* label = &json;
  for (const char* key : {"label", "cls", "class", "class_id", "target"}) {
    if (label == &json && json.contains(key)) label = &json[key];
  }
  if (label->is_number()) return whole_number_in(label->dump(), where);
  if (const auto* name = label->get_ptr<const std::string*>(); name != nullptr && !name->empty())
    return is_number(*name) ? whole_number_in(*name, where) : *name;
  refuse_fmt(
      "{} is not JSON of at most {} with one number or name as its \"label\". Write the labels "
      "there, or as KEY.cls.",
      where, readable_bytes(kMaxJsonBytes));
}

// A number is its own label, and names are sorted.
std::vector<std::string> classes_of(const std::set<std::string>& labels,
                                    const std::string& folder) {
  if (std::ranges::none_of(labels, is_number)) return {labels.begin(), labels.end()};
  std::vector<std::string> names;
  for (const std::string& label : labels) {
    if (!is_number(label)) {
      refuse_fmt("{}: its shards' labels are both numbers and names, such as '{}'. Use one kind.",
                 folder, label);
    }
    while (names.size() <= std::stoul(label)) names.push_back(std::to_string(names.size()));
  }
  return names;
}

// An image is read where it lies in its tar, or else from a copy in a file that has no name.
class ShardImages final : public FolderImages {
 public:
  using Labels = std::vector<std::pair<std::string, std::string>>;

  explicit ShardImages(const std::string& folder) : FolderImages(folder), folder_(folder) {}

  void add_shard(const std::string& shard) {
    files_.push_back(folder_ + '/' + shard);
    TarReader tar(files_.back());
    Sample sample;
    while (tar.next()) {
      const std::string name = tar.name();
      const size_t start = name.rfind('/') + 1;
      const size_t dot = name.find('.', start);
      if (dot == name.npos || dot == start || name.starts_with("__")) continue;
      if (name.substr(0, dot) != sample.key)
        add_sample(shard, std::exchange(sample, {name.substr(0, dot)}));
      const std::string field = lower_case(name.substr(dot + 1));
      if (field == "cls") sample.cls = tar.read(kMaxLabelBytes);
      if (field == "json" && sample.cls.empty()) sample.json = tar.read(kMaxJsonBytes);
      // Not a mask, such as KEY.seg.png.
      if (field != extension_of(name) || !has_image_extension(name)) continue;
      if (!sample.image.empty())
        refuse_fmt("{}: has both {} and {}. Keep one image in each sample.", files_.back(),
                   sample.image, name);
      if (tar.size() > kMaxImageFileBytes) {
        refuse_fmt("{}: {} is over the limit of {} for an image. Remove it.", files_.back(), name,
                   readable_bytes(kMaxImageFileBytes));
      }
      sample.image = name;
      sample.place = tar.is_gzipped() || tar.is_sparse()
                         ? copy(tar.read(tar.size()))
                         : Place{std::ssize(files_) - 1, tar.position(), tar.size()};
    }
    add_sample(shard, sample);
  }

  // The images' paths and labels, which wait until all the classes are known.
  Labels& unnumbered() { return unnumbered_; }

  void number_by(const std::vector<std::string>& classes) {
    std::map<std::string_view, int64_t> numbers;
    for (const std::string& name : classes) numbers.emplace(name, numbers.size());
    for (const auto& [path, label] : std::exchange(unnumbered_, {}))
      add(path, numbers.at(label), places_[size()].bytes);
  }

  std::span<const uint8_t> stored_file(int64_t index, ImageScratch& scratch) const override {
    const Place& place = places_.at(index);
    const std::string content =
        open_file(place.file == kCopy ? copies_path() : files_[place.file], INT64_MAX)
            .read(place.offset, place.bytes);
    uint8_t* const start = room_for(std::ssize(content), scratch.file);
    return {start, std::ranges::copy(content, start).out};
  }

 private:
  static constexpr int64_t kCopy = -1;

  struct Place {
    int64_t file = kCopy;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  struct Sample {
    std::string key;
    std::string image;
    std::string cls;
    std::string json;
    Place place;
  };

  void add_sample(const std::string& shard, const Sample& sample) {
    if (sample.image.empty() && sample.cls.empty()) return;
    if (sample.image.empty() || (sample.cls.empty() && sample.json.empty())) {
      refuse_fmt(
          "{}: has no {} next to {}. In a WebDataset shard, each KEY.jpg lies next to a KEY.cls or "
          "KEY.json with its label, as `tar --sort=name` puts them. Unpack any other archive "
          "first.",
          files_.back(), sample.image.empty() ? "image" : sample.key + ".cls",
          sample.image.empty() ? sample.key + ".cls" : sample.image);
    }
    const std::string where = fmt::format("{}: {}", files_.back(), sample.key);
    unnumbered_.emplace_back(shard + '/' + sample.image,
                             sample.cls.empty() ? label_in_json(sample.json, where + ".json")
                                                : whole_number_in(sample.cls, where + ".cls"));
    places_.push_back(sample.place);
  }

  std::string copies_path() const { return fmt::format("/proc/self/fd/{}", copies_.get()); }

  Place copy(const std::string& content) {
    try {
      if (!copies_.is_open()) {
        std::string path = std::filesystem::temp_directory_path() / "coppice-XXXXXX";
        copies_ = Descriptor(::mkostemp(path.data(), O_CLOEXEC));
        ::unlink(path.c_str());
      }
      append_to_file(copies_path(), content);
    } catch (const std::runtime_error&) {
      fail_fmt(
          "{}: there is no room to inflate it. Set TMPDIR to a folder with more, or gunzip it.",
          files_.back());
    }
    return {kCopy, std::exchange(copied_, copied_ + std::ssize(content)), std::ssize(content)};
  }

  std::string folder_;
  std::vector<std::string> files_;
  std::vector<Place> places_;
  Labels unnumbered_;
  Descriptor copies_;
  int64_t copied_ = 0;
};

SplitName split_of_shard(const std::string& shard) {
  const SplitName own = split_name_in(shard.substr(shard.rfind('/') + 1));
  return split_of_path(shard) == SplitName::kNone ? own : split_of_path(shard);
}

}  // namespace

bool is_tar(const std::string& path) {
  return path.ends_with(".tar") || path.ends_with(".tar.gz") || path.ends_with(".tgz");
}

std::vector<std::string> list_shards(const std::string& folder) {
  std::vector<std::string> shards = list_files(folder);
  for (const std::string& below : list_subfolders(folder)) {
    if (split_name_in(below) == SplitName::kNone) continue;
    for (const std::string& name : list_files(folder + '/' + below))
      shards.push_back(below + '/' + name);
  }
  std::erase_if(shards, std::not_fn(is_tar));
  return shards;
}

ImageSplits open_shards(const std::string& folder, const std::vector<std::string>& shards) {
  const bool has_val = std::ranges::count(shards, SplitName::kVal, split_of_shard) > 0;
  const auto train = std::make_shared<ShardImages>(folder);
  const auto test = std::make_shared<ShardImages>(folder);
  for (const std::string& shard : shards) {
    const SplitName split = split_of_shard(shard);
    if (split == SplitName::kTest && has_val) continue;
    ShardImages& images = split >= SplitName::kVal ? *test : *train;
    const size_t before = images.unnumbered().size();
    images.add_shard(shard);
    if (images.unnumbered().size() > before) continue;
    refuse_fmt(
        "{}/{}: holds no KEY.jpg with a KEY.cls, as a WebDataset shard does. Unpack any other "
        "archive first.",
        folder, shard);
  }
  Spellings spellings;
  std::set<std::string> labels;
  for (const auto& images : {train, test}) {
    for (auto& [path, label] : images->unnumbered()) labels.insert(label = spellings.of(label));
  }
  const std::vector<std::string> names = classes_of(labels, folder);
  train->number_by(names);
  test->number_by(names);
  ImageSplits splits = make_folder_splits(train, test, names);
  splits.description = shards.size() == 1
                           ? fmt::format("the WebDataset shard {}/{}", folder, shards[0])
                           : "WebDataset shards in " + folder;
  return splits;
}

}  // namespace coppice::data
