#include "data/image_data.h"

#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "base/text.h"
#include "data/embedded_sample.h"
#include "data/formats/arrange.h"
#include "data/formats/cifar.h"
#include "data/formats/class_folders.h"
#include "data/formats/idx_folder.h"
#include "data/formats/image_samples.h"
#include "data/formats/pack_reader.h"

namespace coppice::data {
namespace {

ImageSplits open_as_stored(const std::string& path, const DataRequest& request) {
  if (path.empty()) return open_embedded_sample();
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    refuse_fmt("{}: cannot read: {}. Check the path given to --data.", path, system_message(errno));
  }
  if (!S_ISDIR(status.st_mode)) return open_pack(path, request.ledger);
  if (is_idx_folder(path)) return open_idx_folder(path);
  if (std::optional<ImageSplits> cifar = open_cifar(path)) return *std::move(cifar);
  return open_class_folders(path, request);
}

// Statistics of the scored images would hide how those differ from what the model was trained on.
// Photos have ImageNet's, which no split decides.
void keep_statistics_off_test_images(ImageSplits& splits, DataUse use) {
  if (splits.are_photos) return;
  if (splits.val_fraction > 0) {
    measure_sample(*splits.train, splits);
  } else if (use == DataUse::kEvaluation &&
             (splits.train->size() == 0 || splits.train == splits.test)) {
    splits.mean.clear();
    splits.std.clear();
  }
}

}  // namespace

ImageSplits open_image_data(const std::string& path, const DataRequest& request) {
  ImageSplits splits = arranged(open_as_stored(path, request), request);
  keep_statistics_off_test_images(splits, request.use);
  return splits;
}

}  // namespace coppice::data
