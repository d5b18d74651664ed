#include "data/embedded_sample.h"

#include <cstdint>

#include "data/formats/idx_images.h"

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

}  // namespace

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

}  // namespace coppice::data
