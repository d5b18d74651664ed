#include "data/formats/decoding.h"

#include "base/text.h"

namespace coppice::data {

void check_pixel_limit(const std::string& name, ImageSize size) {
  if (size.height * size.width <= kMaxImagePixels) return;
  refuse_image("{}: is {}x{}, over the limit of {} pixels. Shrink the image, or remove it.", name,
               size.width, size.height, with_commas(kMaxImagePixels));
}

uint8_t* room_for(int64_t bytes, std::vector<uint8_t>& buffer) {
  constexpr int64_t kSpareBytes = 64;
  constexpr int64_t kOutsizeBytes = 64 << 20;
  const int64_t needed = bytes + kSpareBytes;
  const int64_t held = std::ssize(buffer);
  if (needed > held || (held > kOutsizeBytes && needed < held / 8)) {
    buffer = std::vector<uint8_t>();  // Freed first, since nothing in it is kept.
    buffer.resize(needed);
  }
  return buffer.data();
}

}  // namespace coppice::data
