#include "data/formats/imagenet_labels.h"

#include <zlib.h>

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/formats/image_file.h"
#include "data/formats/table_rows.h"

namespace coppice::data {
namespace {

constexpr const char* kGroundTruth = "validation_ground_truth.txt";
constexpr int64_t kMaxMetaBytes = 8 << 20;  // Inflated too.

}  // namespace

bool is_imagenet_list(const std::string& path) {
  return path.ends_with(kGroundTruth) || path.ends_with("validation_synset_labels.txt");
}

bool is_wordnet_id(std::string_view name) {
  return name.size() == 9 && name[0] == 'n' && name.find_first_not_of("0123456789", 1) == name.npos;
}

// The file's one variable is deflated, after 136 bytes of headers. It is an array in the order of
// the labels, with one id in each element, so its structure need not be read.
std::vector<std::string> wordnet_ids_in(std::string_view mat_file) {
  const Bytes deflated = bytes_of(mat_file.substr(std::min<size_t>(136, mat_file.size())));
  std::string text(kMaxMetaBytes, '\0');
  uLongf size = text.size();
  if (uncompress(reinterpret_cast<Bytef*>(text.data()), &size, deflated.data(), deflated.size()) !=
      Z_OK)
    return {};
  text.resize(size);
  std::erase(text, '\0');  // A letter may take two bytes.
  std::vector<std::string> ids;
  for (size_t at = 0; (at = text.find('n', at)) != text.npos; ++at) {
    if (is_wordnet_id(text.substr(at, 9))) ids.push_back(text.substr(at, 9));
  }
  return ids;
}

LabelTable read_imagenet_list(const std::string& path, const std::vector<std::string>& images) {
  std::vector<std::string> ids;
  if (path.ends_with(kGroundTruth)) {
    const std::string meta = std::filesystem::path(path).replace_filename("meta.mat");
    if (is_there(meta)) ids = wordnet_ids_in(read_file(meta, kMaxMetaBytes));
    if (ids.empty()) {
      refuse_fmt(
          "{}: numbers the classes in an order of its own, and {}, which gives it, is missing or "
          "damaged. Unpack all of ILSVRC2012_devkit_t12.tar.gz beside val/.",
          path, meta);
    }
  }
  std::vector<std::string> sorted;
  for (const std::string& image : images) {
    if (image.find("_val_0") != image.npos) sorted.push_back(image);
  }
  std::ranges::sort(sorted, {},
                    [](const std::string& image) { return image.substr(image.rfind('/') + 1); });
  LabelTable table{path};
  const std::string text = read_text_file(path, kMaxMetaBytes);
  TableRows rows(path, text, ',');
  while (const std::optional<TableRow> row = rows.next()) {
    const double number = number_in(row->cells[0]).value_or(0);
    const bool is_listed = number >= 1 && number <= static_cast<double>(ids.size());
    const std::string label = is_listed ? ids[static_cast<size_t>(number) - 1] : row->cells[0];
    if (!is_wordnet_id(label))
      refuse_fmt("{}:{}: '{}' is no class of ImageNet. Copy the file again.", path, row->line,
                 label);
    table.rows.push_back(
        {row->line, table.rows.size() < sorted.size() ? sorted[table.rows.size()] : "", label});
  }
  if (table.rows.size() == sorted.size()) return table;
  refuse_fmt(
      "{}: has {} labels, which go by order, and there are {} images named like "
      "ILSVRC2012_val_00000001.JPEG. "
      "Unpack them all, or use a table of names and labels.",
      path, with_commas(std::ssize(table.rows)), with_commas(std::ssize(sorted)));
}

}  // namespace coppice::data
