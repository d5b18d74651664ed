#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "data/image_source.h"

// What the image decoders share.
namespace coppice::data {

using Bytes = std::span<const uint8_t>;

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;
inline constexpr int64_t kMaxImageFileBytes = int64_t{1} << 30;

inline Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class... Args>
[[noreturn]] void refuse_image(fmt::format_string<Args...> format, Args&&... args) {
  throw BadImage(fmt::format(format, std::forward<Args>(args)...));
}

// Throws BadImage for an image of over kMaxImagePixels.
void check_pixel_limit(const std::string& name, ImageSize size);

// Makes `buffer` hold at least `bytes`, and a vector register's worth more, so that a kernel may
// read past the last pixel. What one outsize image took is given back at the next ordinary one.
uint8_t* room_for(int64_t bytes, std::vector<uint8_t>& buffer);

}  // namespace coppice::data
