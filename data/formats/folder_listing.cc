#include "data/formats/folder_listing.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <set>
#include <utility>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

// Those that we cannot decode are listed too, so that they are named rather than lost.
constexpr auto kImageExtensions =
    std::to_array<std::string_view>({"jpeg", "jpg", "png", "jfif", "bmp", "gif", "ppm", "pgm",
                                     "tif", "tiff", "webp", "heic", "heif", "avif", "jp2", "jxl"});
// Annotations, which may be as many as the images, and leftover copies: none is opened.
constexpr auto kOtherExtensions =
    std::to_array<std::string_view>({"txt", "xml", "json", "csv", "md", "bak", "part", "tmp"});
constexpr auto kAfterSplitNames =
    std::to_array<std::string_view>({"", "set", "data", "list", "labels", "images"});
constexpr auto kSystemFolders =
    std::to_array<std::string_view>({"__MACOSX", "@eaDir", "lost+found", "__pycache__"});

// A broken link whose name tells nothing may have led to a split, a class or an image. Passing over
// it would change the labels or the data unseen, so it is listed, and is named when it is opened.
enum class Kind { kFile, kFolder, kBrokenLink };

// It avoids stat(), which on a network file system would take most of the time.
Kind kind_of(DIR* parent, const dirent& entry) {
  if (entry.d_type == DT_DIR) return Kind::kFolder;
  if (entry.d_type != DT_LNK && entry.d_type != DT_UNKNOWN) return Kind::kFile;
  const std::string extension = extension_of(entry.d_name);
  if (is_among(kImageExtensions, extension)) return Kind::kFile;
  struct stat status{};
  if (::fstatat(::dirfd(parent), entry.d_name, &status, 0) != 0) {
    return is_among(kOtherExtensions, extension) ? Kind::kFile : Kind::kBrokenLink;
  }
  return S_ISDIR(status.st_mode) ? Kind::kFolder : Kind::kFile;
}

struct CloseFolder {
  void operator()(DIR* folder) const { ::closedir(folder); }
};

struct Listing {
  std::pair<dev_t, ino_t> identity;
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

Listing list(const std::string& folder, Kind broken_links_as) {
  const auto refuse = [&] {
    refuse_fmt("{}: cannot read: {}. Check its permissions, and its target if it is a link.",
               folder, system_message(errno));
  };
  const std::unique_ptr<DIR, CloseFolder> opened(::opendir(folder.c_str()));
  struct stat status{};
  if (!opened || ::fstat(::dirfd(opened.get()), &status) != 0) refuse();
  Listing listing{{status.st_dev, status.st_ino}};
  for (const dirent* entry = nullptr; errno = 0, (entry = ::readdir(opened.get())) != nullptr;) {
    if (is_hidden(entry->d_name)) continue;
    Kind kind = kind_of(opened.get(), *entry);
    if (kind == Kind::kBrokenLink) kind = broken_links_as;
    (kind == Kind::kFolder ? listing.folders : listing.files).emplace_back(entry->d_name);
  }
  if (errno != 0) refuse();
  // The order of UTF-8's bytes is that of its code points.
  std::ranges::sort(listing.folders);
  std::ranges::sort(listing.files);
  return listing;
}

}  // namespace

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::string extension_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? "" : lower_case(std::string(name.substr(dot + 1)));
}

bool has_image_extension(std::string_view name) {
  return is_among(kImageExtensions, extension_of(name));
}

bool has_any(std::span<const std::string_view> words, const std::string& name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(words, [&](auto word) { return lower.find(word) != lower.npos; });
}

SplitName split_name_in(std::string_view name) {
  using enum SplitName;
  std::string words = " ";
  for (size_t i = 0; i < name.size(); ++i) {
    const auto letter = static_cast<uint8_t>(name[i]);
    if (std::isupper(letter) != 0 && std::islower(static_cast<uint8_t>(words.back())) != 0)
      words += ' ';
    words += std::isalpha(letter) != 0 ? name[i] : ' ';
  }
  words = lower_case(words) + ' ';
  const auto has = [&](std::initializer_list<const char*> stems) {
    return std::ranges::any_of(stems, [&](const char* stem) {
      return std::ranges::any_of(kAfterSplitNames, [&](std::string_view ending) {
        return words.find(fmt::format(" {}{} ", stem, ending)) != words.npos;
      });
    });
  };
  const bool is_train = has({"train", "training"});
  const bool is_val = has({"val", "valid", "validation", "dev", "eval"});
  if (has({"test", "testing"})) return is_train || is_val ? kNone : kTest;
  if (has({"trainval"}) || (is_train && is_val)) return kTrainVal;
  return is_train ? kTrain : (is_val ? kVal : kNone);
}

bool is_hidden(std::string_view name) {
  return name.starts_with('.') || is_among(kSystemFolders, name);
}

bool is_image(const std::string& folder, const std::string& name) {
  const std::string extension = extension_of(name);
  if (is_among(kImageExtensions, extension)) return true;
  if (is_among(kOtherExtensions, extension)) return false;
  const Descriptor file(::open((folder + '/' + name).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<uint8_t, 8> start{};
  if (!file.is_open()) return errno == ENOENT || errno == ELOOP;  // A broken link.
  return ::pread(file.get(), start.data(), start.size(), 0) > 0 &&
         (is_jpeg(start) || is_png(start));
}

bool is_run_folder(const std::string& folder) {
  const auto has = [&](const char* name) { return is_there(folder + name); };
  return has("/experiment.toml") || (has("/manifest.json") && has("/recipe.toml")) ||
         (has("/levels/") && has("/logs/") && has("/lock"));
}

std::vector<std::string> list_subfolders(const std::string& folder) {
  return list(folder, Kind::kFolder).folders;
}

std::vector<std::string> list_files(const std::string& folder) {
  return list(folder, Kind::kFolder).files;
}

std::vector<std::string> list_images(const std::string& folder, const std::string& skipped) {
  // Links can form a cycle, or lead back to the folder of all classes.
  struct stat parent{};
  ::stat(folder.substr(0, folder.rfind('/') + 1).append(".").c_str(), &parent);
  std::set<std::pair<dev_t, ino_t>> visited = {{parent.st_dev, parent.st_ino}};
  std::vector<std::string> images;
  for (std::set<std::string> waiting = {""}; !waiting.empty();) {
    const std::string below = waiting.extract(waiting.begin()).value();
    const std::string prefix = below.empty() ? "" : below + '/';
    const std::string path = below.empty() ? folder : folder + '/' + below;
    if (!below.empty() && (below == skipped || is_run_folder(path))) continue;
    const Listing listing = list(path, Kind::kFile);
    if (!visited.insert(listing.identity).second) continue;
    for (const std::string& name : listing.files) {
      if (is_image(path, name)) images.push_back(prefix + name);
    }
    for (const std::string& name : listing.folders) waiting.insert(prefix + name);
  }
  return images;
}

}  // namespace coppice::data
