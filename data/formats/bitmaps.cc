// BMP and Netpbm files, which are little more than a header and the pixels.

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

class Bmp {
 public:
  Bmp(const std::string& name, Bytes file) : name_(name), file_(file) {
    const int64_t header = number(14, 4);
    const bool is_os2 = header == 12;
    if (!is_os2 && header < 40) refuse("its header is of no known kind");
    const auto side = [&](int i) -> int64_t {
      if (is_os2) return number(18 + 2 * i, 2);
      return static_cast<int32_t>(number(18 + 4 * i, 4));
    };
    size_ = {std::abs(side(1)), side(0)};
    check_pixel_limit(name, size_);
    is_top_down_ = side(1) < 0;
    bits_ = number(is_os2 ? 24 : 28, 2);
    const int64_t compression = is_os2 ? 0 : number(30, 4);
    has_runs_ = (compression == 1 && bits_ == 8) || (compression == 2 && bits_ == 4);
    const bool has_masks = compression == 3 && (bits_ == 16 || bits_ == 32);
    const bool is_plain =
        compression == 0 && (bits_ == 24 || (std::has_single_bit(bits_) && bits_ <= 32));
    if (!has_runs_ && !has_masks && !is_plain)
      refuse("its depth or compression is of no known kind");
    if (bits_ == 16) masks_ = {0x7c00, 0x3e0, 0x1f, 0};
    for (int i = 0; has_masks && i < (header >= 56 ? 4 : 3); ++i) masks_[i] = number(54 + 4 * i, 4);
    start_ = number(10, 4);
    if (bits_ > 8) return;
    const int64_t stated = is_os2 ? 0 : number(46, 4);
    const int64_t colours = stated > 0 ? std::min<int64_t>(stated, 256) : 1 << bits_;
    const int64_t step = is_os2 ? 3 : 4;
    for (int64_t i = 0; i < colours; ++i) palette_[i] = number(14 + header + step * i, 3);
    if (start_ == 14 + header) start_ += step * colours;  // Some writers leave the palette out.
  }

  ImageSize size() const { return size_; }

  void read(std::vector<uint8_t>& pixels) const {
    const int64_t count = size_.height * size_.width;
    const int64_t used_bytes = (size_.width * bits_ + 7) / 8;
    const int64_t row_bytes = (used_bytes + 3) / 4 * 4;
    if (!has_runs_) number(start_ + (size_.height - 1) * row_bytes + used_bytes - 1, 1);
    const std::vector<uint8_t> indices = has_runs_ ? expand_runs() : std::vector<uint8_t>();
    const int channels = masks_[3] == 0 ? 3 : 4;
    uint8_t* const image = room_for(count * channels, pixels);
    uint8_t* output = image;
    bool has_alpha = false;
    for (int64_t y = 0; y < size_.height; ++y) {
      const int64_t row = is_top_down_ ? y : size_.height - 1 - y;
      for (int64_t x = 0; x < size_.width; ++x) {
        uint32_t value =
            has_runs_ ? indices[row * size_.width + x] : pixel(start_ + row * row_bytes, x);
        if (bits_ <= 8) value = palette_[value];
        for (int i = 0; i < channels; ++i) *output++ = field(value, masks_[i]);
        has_alpha |= (value & masks_[3]) != 0;
      }
    }
    if (channels == 3) return;
    // Many writers declare alpha and then leave it at zero.
    for (int64_t i = 0; i < count && !has_alpha; ++i) image[4 * i + 3] = 255;
    lay_over_white(image, count);
  }

 private:
  [[noreturn]] void refuse(const char* cause) const { refuse_damaged(name_, "BMP", cause); }

  uint32_t number(int64_t at, int64_t bytes) const {
    if (at + bytes > std::ssize(file_)) refuse("it is truncated");
    uint32_t value = 0;
    while (bytes-- > 0) value = value << 8 | file_[at + bytes];
    return value;
  }

  uint32_t pixel(int64_t row_start, int64_t x) const {
    const uint32_t value = number(row_start + x * bits_ / 8, (bits_ + 7) / 8);
    return bits_ >= 8 ? value : value >> (8 - bits_ - x * bits_ % 8) & ((1 << bits_) - 1);
  }

  static uint8_t field(uint32_t value, uint32_t mask) {
    if (mask == 0) return 0;
    const int shift = std::countr_zero(mask);
    const uint64_t bits = (value & mask) >> shift;
    return mask >> shift == 255 ? bits : bits * 255 / (mask >> shift);
  }

  // A count and a colour make a run. After a count of 0 comes the end of a row (0), the end of the
  // image (1), a jump (2), or the number of plain pixels that follow.
  std::vector<uint8_t> expand_runs() const {
    std::vector<uint8_t> indices(size_.height * size_.width);
    for (int64_t at = start_, x = 0, y = 0; y < size_.height;) {
      if (y == size_.height - 1 && x >= size_.width) break;
      const int64_t run = number(at, 1);
      const int64_t code = number(at + 1, 1);
      at += 2;
      if (run > 0 || code > 2) {
        for (int64_t i = 0; i < (run > 0 ? run : code) && x < size_.width; ++i) {
          indices[y * size_.width + x++] = run > 0 ? pixel(at - 1, i % (8 / bits_)) : pixel(at, i);
        }
        if (run == 0) at += (code * bits_ + 15) / 16 * 2;
      } else if (code == 2) {
        x += number(at++, 1);
        y += number(at++, 1);
      } else {
        x = 0;
        y = code == 0 ? y + 1 : size_.height;
      }
    }
    return indices;
  }

  const std::string& name_;
  Bytes file_;
  ImageSize size_;
  int64_t start_;
  uint32_t bits_;
  bool is_top_down_;
  bool has_runs_;
  std::array<uint32_t, 4> masks_ = {0xff0000, 0xff00, 0xff, 0};  // Red, green, blue and alpha.
  std::array<uint32_t, 256> palette_{};
};

// Takes a number, and the spaces and comments before it.
int32_t take_decimal(const std::string& name, std::string_view& text, size_t most_digits = 10) {
  while (!text.empty() && (text[0] == '#' || std::isspace(static_cast<uint8_t>(text[0])) != 0)) {
    text.remove_prefix(text[0] == '#' ? std::min(text.find_first_of("\r\n"), text.size()) : 1);
  }
  if (text.empty()) refuse_damaged(name, "Netpbm", "it is truncated");
  const std::string_view digits = text.substr(0, most_digits);
  int32_t number = -1;
  text.remove_prefix(std::from_chars(digits.begin(), digits.end(), number).ptr - text.data());
  if (number < 0) refuse_damaged(name, "Netpbm", "a number is missing");
  return number;
}

}  // namespace

ImageSize read_bmp(const std::string& name, Bytes file, std::vector<uint8_t>* pixels) {
  const Bmp bmp(name, file);
  if (pixels != nullptr) bmp.read(*pixels);
  return bmp.size();
}

// P1, P2 and P3 are bilevel, grey and colour as text. P4, P5 and P6 are the same as bytes.
ImageSize read_netpbm(const std::string& name, Bytes file, std::vector<uint8_t>* pixels) {
  const bool is_text = file[1] <= '3';
  const bool is_bilevel = file[1] == '1' || file[1] == '4';
  const int64_t channels = file[1] == '3' || file[1] == '6' ? 3 : 1;
  std::string_view text = text_of(file).substr(2);
  const int64_t width = take_decimal(name, text);
  const ImageSize size{take_decimal(name, text), width};
  check_pixel_limit(name, size);
  const int32_t white = is_bilevel ? 1 : take_decimal(name, text);
  if (white < 1 || white > 65535) refuse_damaged(name, "Netpbm", "its greatest value is invalid");
  if (pixels == nullptr) return size;

  const int64_t bits = is_text ? 8 : (is_bilevel ? 1 : (white > 255 ? 16 : 8));
  const int64_t row_bytes = (width * channels * bits + 7) / 8;
  if (std::ssize(text) <= size.height * row_bytes)
    refuse_damaged(name, "Netpbm", "it is truncated");
  const Bytes stored = bytes_of(text.substr(1));
  uint8_t* output = room_for(size.height * width * 3, *pixels);
  for (int64_t y = 0; y < size.height; ++y) {
    for (int64_t i = 0; i < width * channels; ++i) {
      const uint8_t* const at = &stored[y * row_bytes + i * bits / 8];
      int32_t value = bits == 1 ? *at >> (7 - i % 8) & 1 : (bits == 16 ? at[0] << 8 | at[1] : *at);
      if (is_text) value = take_decimal(name, text, is_bilevel ? 1 : 10);
      value = std::min(value, white);
      if (is_bilevel) value = 1 - value;
      if (white != 255) value = static_cast<int32_t>(std::nearbyint(1.0 * value / white * 255));
      output = std::fill_n(output, 3 / channels, value);
    }
  }
  return size;
}

}  // namespace coppice::data
