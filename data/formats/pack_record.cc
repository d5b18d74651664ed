#include "data/formats/pack_record.h"

#include <algorithm>

#include "data/formats/fit_image.h"
#include "data/formats/image_file.h"
#include "data/formats/jpeg_decoder.h"
#include "data/formats/jpeg_encoder.h"
#include "data/formats/orientation.h"

namespace coppice::data {

ImageSize fitted_size(ImageSize size, int64_t max_side) {
  const int64_t longer = std::max(size.height, size.width);
  if (longer <= max_side) return size;
  const auto shrunk = [&](int64_t side) {
    return std::max<int64_t>((side * max_side + longer / 2) / longer, 1);
  };
  return {shrunk(size.height), shrunk(size.width)};
}

PackRecord make_record(const ImageSource& source, int64_t index, bool may_be_scored,
                       const RecordSettings& settings, ImageScratch& scratch) {
  ImageSize full;
  ImageSize size;
  const auto choose = [&](ImageSize found) {
    full = found;
    size = fitted_size(full, settings.max_side);
    // The decoder's own shrinking is coarse, so it leaves the last factor of two to the filter.
    return RegionRequest{whole_image(full).region, {2 * size.height, 2 * size.width}};
  };
  ImageView image = source.read(index, choose, scratch);
  std::vector<uint8_t> shrunk;
  if (size != full) image = fit_image(image, size, shrunk);
  if (settings.kind == RecordKind::kRaw) return {size, std::string(text_of(copy_of_pixels(image)))};

  ImageScratch file_scratch;
  const Bytes file = size == full ? source.stored_file(index, file_scratch) : Bytes();
  const JpegHeader header =
      is_jpeg(file) ? read_jpeg_header(source.name(index), file) : JpegHeader();
  // A record's pixels are upright as they are stored: its reader looks at no tag.
  const bool can_keep_file = header.size == size && Orientation::of(file).is_upright();
  if (can_keep_file && may_be_scored) return {size, std::string(text_of(file))};
  std::string encoded =
      encode_jpeg(image, {.quality = settings.quality, .halves_colour = !may_be_scored});
  if (can_keep_file && header.is_baseline && file.size() <= encoded.size()) encoded = text_of(file);
  return {size, std::move(encoded)};
}

}  // namespace coppice::data
