#include "data/formats/other_formats.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "data/formats/folder_layout.h"
#include "data/formats/folder_listing.h"
#include "data/formats/shards.h"

namespace coppice::data {
namespace {

struct Format {
  std::string_view extensions;
  const char* name;
  const char* reader;  // In Python. Null for an archive.
  bool may_hold_labels = false;
};

// What holds images comes before what may only describe them.
constexpr auto kFormats = std::to_array<Format>({
    {"parquet", "a Parquet file", "datasets.load_dataset or pandas.read_parquet", true},
    {"arrow", "an Arrow file", "datasets.load_from_disk"},
    {"npz npy", "a NumPy file", "numpy.load", true},
    {"h5 hdf5 hdf", "an HDF5 file", "h5py"},
    {"tfrecord tfrecords tfrec", "a TFRecord file", "tf.data.TFRecordDataset"},
    {"mdb lmdb", "an LMDB database", "lmdb"},
    {"rec", "an MXNet RecordIO file", "mxnet.recordio"},
    {"beton", "an FFCV file", "ffcv"},
    {"dcm", "a DICOM file", "pydicom"},
    {"mat", "a MATLAB file", "scipy.io.loadmat (or torchvision.datasets, as for SVHN)", true},
    {"pkl pickle p", "a pickle", "pickle.load"},
    {"pt pth", "a file from torch.save", "torch.load"},
    {"bin", "raw binary data", "numpy.fromfile (or torchvision.datasets, as for STL-10)"},
    {"zip tar tgz 7z rar gz xz bz2 zst", "an archive", nullptr},
    {"xlsx xls ods", "a workbook", "pandas.read_excel", true},
    {"json jsonl", "a JSON file", "json", true},
    {"csv", "a table with no image files beside it", "pandas.read_csv"},
});

const Format* format_of(const std::string& path) {
  std::string extension = extension_of(std::filesystem::path(path).filename().native());
  extension = extension.substr(0, extension.find('-'));  // As in train.tfrecord-00000-of-00008.
  return std::ranges::find_if(kFormats, [&](const Format& format) {
    return std::ranges::count(split(format.extensions, ' '), extension) > 0;
  });
}

}  // namespace

std::string advice_on_file(const std::string& path) {
  if (is_tar(path)) {
    return fmt::format(
        "{}: is a tar archive. Unpack it, and give --data the folder. If it is a WebDataset shard, "
        "give it "
        "or its folder to `coppice pack`, and --data the pack.",
        path);
  }
  const Format* const format = format_of(path);
  if (format == kFormats.end()) return "";
  if (format->reader == nullptr)
    return fmt::format("{}: is an archive. Unpack it, and give --data the folder.", path);
  return fmt::format(
      "{}: is {}, which Coppice does not read. Load it with {}, and save the images as "
      "train/CLASS/N.png "
      "and val/CLASS/N.png{}.",
      path, format->name, format->reader,
      format->may_hold_labels
          ? ", or only their labels as train.csv and val.csv, with the columns image and label"
          : "");
}

std::string advice_on_folder(const std::string& folder) {
  const bool has_images = holds_images(folder);
  std::vector<std::string> paths;
  std::vector<std::string> folders = list_subfolders(folder);
  folders.insert(folders.begin(), "");
  for (const std::string& below : folders) {
    const std::filesystem::path home = std::filesystem::path(folder) / below;
    if (!is_there(home) || is_run_folder(home) || (has_images && !below.empty())) continue;
    for (const std::string& name : list_files(home)) {
      const Format* const format = format_of(name);
      if (format != kFormats.end() && (!has_images || format->may_hold_labels)) {
        paths.push_back(home / name);
      }
    }
  }
  return paths.empty() ? "" : advice_on_file(std::ranges::min(paths, {}, format_of));
}

}  // namespace coppice::data
