#include "data/formats/image_data.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/arrange.h"
#include "data/formats/cifar.h"
#include "data/formats/class_folders.h"
#include "data/formats/idx.h"
#include "data/formats/pack_reader.h"
#include "data/formats/statistics.h"

// Defined by tools/embed_files.sh.
extern "C" {
struct EmbeddedFile {
  const char* bytes;
  uint64_t size;
};
extern const EmbeddedFile coppice_train_images_idx3_ubyte;
extern const EmbeddedFile coppice_train_labels_idx1_ubyte;
extern const EmbeddedFile coppice_t10k_images_idx3_ubyte;
extern const EmbeddedFile coppice_t10k_labels_idx1_ubyte;
}

namespace coppice::data {
namespace {

IdxArray parse_embedded(const EmbeddedFile& file) {
  return parse_idx("the built-in sample", {file.bytes, file.size});
}

// The files of data/fashion_mnist_sample, which are linked into the binary.
ImageSplits open_embedded_sample() {
  ImageSplits splits = make_idx_splits({parse_embedded(coppice_train_images_idx3_ubyte),
                                        parse_embedded(coppice_train_labels_idx1_ubyte)},
                                       {parse_embedded(coppice_t10k_images_idx3_ubyte),
                                        parse_embedded(coppice_t10k_labels_idx1_ubyte)});
  splits.description = "the built-in sample of Fashion-MNIST";
  // The full set's values, so that weights trained on either can be evaluated on the other.
  splits.mean = {0.286};
  splits.std = {0.353};
  return splits;
}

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
