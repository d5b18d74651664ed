#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "data/formats/image_file.h"

namespace coppice::data {

ImageSize read_webp(const std::string& name, Bytes file, std::vector<uint8_t>* pixels) {
  int width = 0;
  int height = 0;
  if (WebPGetInfo(file.data(), file.size(), &width, &height) == 0) {
    refuse_damaged(name, "WebP", "its header is invalid");
  }
  const ImageSize size{height, width};
  check_pixel_limit(name, size);
  if (pixels == nullptr) return size;

  // It takes a still image for an animation of one frame.
  const WebPData data{file.data(), file.size()};
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  uint8_t* frame = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 ||
      ImageSize{info.canvas_height, info.canvas_width} != size ||
      WebPAnimDecoderGetNext(decoder.get(), &frame, &time) == 0) {
    refuse_damaged(name, "WebP", "it is truncated, or its pixels are invalid");
  }
  const int64_t count = size.height * size.width;
  uint8_t* const image = room_for(4 * count, *pixels);
  std::copy_n(frame, 4 * count, image);
  lay_over_white(image, count);
  return size;
}

}  // namespace coppice::data
