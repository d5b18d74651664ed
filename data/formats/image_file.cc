#include "data/formats/image_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/descriptor.h"
#include "base/text.h"
#include "data/formats/orientation.h"

namespace coppice::data {
namespace {

using namespace std::string_view_literals;

[[noreturn]] void refuse_unknown_format(const std::string& name, Bytes file) {
  struct Signature {
    size_t offset;
    std::string_view bytes;
    const char* format;
  };
  static constexpr auto kSignatures =
      std::to_array<Signature>({{0, "GIF8", "GIF"},
                                {4, "ftypavi", "AVIF"},
                                {4, "ftyp", "HEIC"},
                                {4, "jP  ", "JPEG 2000"},
                                {0, "\xff\x4f\xff\x51", "JPEG 2000"},
                                {4, "JXL ", "JPEG XL"},
                                {0, "\xff\x0a", "JPEG XL"},
                                {128, "DICM", "DICOM"}});
  if (file.empty()) refuse_image("{}: is empty. Replace or remove it.", name);
  for (const auto& [offset, bytes, format] : kSignatures) {
    if (file.size() > offset && text_of(file).substr(offset).starts_with(bytes)) {
      refuse_image("{}: is in the {} format, which is unsupported. Convert it to JPEG or PNG.",
                   name, format);
    }
  }
  refuse_image("{}: is not a JPEG, PNG, BMP, PPM, PGM, TIFF or WebP file. Replace or remove it.",
               name);
}

// The formats that cannot be decoded in part.
ImageSize read_whole(const std::string& name, Bytes file, std::vector<uint8_t>* pixels) {
  if (is_tiff(file)) return read_tiff(name, file, pixels);
  if (is_webp(file)) return read_webp(name, file, pixels);
  if (text_of(file).starts_with("BM")) return read_bmp(name, file, pixels);
  if (file.size() > 1 && file[0] == 'P' && file[1] >= '1' && file[1] <= '6') {
    return read_netpbm(name, file, pixels);
  }
  refuse_unknown_format(name, file);
}

[[noreturn]] void refuse_unreadable(const std::string& path, int error_number) {
  // These say nothing about the file, so skipping it would be wrong.
  if (error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM) {
    fail_fmt("{}: cannot read: {}. Use fewer workers or ranks.", path,
             system_message(error_number));
  }
  refuse_image("{}: cannot read: {}. Check its permissions, and its target if it is a link.", path,
               system_message(error_number));
}

ImageView decode_as_stored(const std::string& name, Bytes file, const ChooseRegion& choose,
                           std::vector<uint8_t>& pixels) {
  if (is_jpeg(file)) return decode_jpeg(name, file, 3, choose, pixels);
  if (is_png(file)) return decode_png(name, file, choose, pixels);
  const ImageSize size = read_whole(name, file, nullptr);
  const Region region = choose(size).region;
  read_whole(name, file, &pixels);
  return view_of_region(pixels.data(), size, 3, region);
}

ImageSize size_as_stored(const std::string& name, Bytes file) {
  if (is_jpeg(file)) return read_jpeg_header(name, file).size;
  if (is_png(file)) return png_size(name, file);
  return read_whole(name, file, nullptr);
}

}  // namespace

void refuse_damaged(const std::string& name, const char* format, const char* cause) {
  refuse_image("{}: is a damaged {} file ({}). Replace or remove it.", name, format, cause);
}

void check_pixel_limit(const std::string& name, ImageSize size) {
  if (size.height < 1 || size.width < 1)
    refuse_image("{}: has no pixels. Replace or remove it.", name);
  if (size.height <= kMaxImagePixels / size.width) return;
  refuse_image("{}: is {}x{}, over the limit of {} pixels. Shrink the image, or remove it.", name,
               size.width, size.height, with_commas(kMaxImagePixels));
}

bool is_jpeg(Bytes file) { return text_of(file).starts_with("\xff\xd8\xff"); }
bool is_png(Bytes file) { return text_of(file).starts_with("\x89PNG\r\n\x1a\n"); }

bool is_tiff(Bytes file) {
  const std::string_view start = text_of(file).substr(0, 4);
  return start == "II*\0"sv || start == "MM\0*"sv || start == "II+\0"sv || start == "MM\0+"sv;
}

bool is_webp(Bytes file) {
  return file.size() >= 12 && text_of(file).starts_with("RIFF") &&
         text_of(file).substr(8, 4) == "WEBP";
}

void lay_over_white(uint8_t* pixels, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const int alpha = pixels[4 * i + 3];
    for (int channel = 0; channel < 3; ++channel) {
      const int ink = ((255 - pixels[4 * i + channel]) * alpha + 127) / 255;
      pixels[3 * i + channel] = static_cast<uint8_t>(255 - ink);
    }
  }
}

Bytes read_image_file(const std::string& path, std::vector<uint8_t>& buffer) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) refuse_unreadable(path, errno);
  if (!S_ISREG(status.st_mode)) refuse_image("{}: is not a regular file. Remove it.", path);
  if (status.st_size > kMaxImageFileBytes) {
    refuse_image("{}: is over the limit of {} for an image. Shrink the image, or remove it.", path,
                 readable_bytes(kMaxImageFileBytes));
  }
  uint8_t* const content = room_for(status.st_size, buffer);
  int64_t filled = 0;
  while (filled < status.st_size) {
    const ssize_t got = ::read(file.get(), content + filled, status.st_size - filled);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) refuse_unreadable(path, errno);
    if (got > 0) filled += got;
  }
  return {content, content + filled};
}

ImageView decode_image(const std::string& name, Bytes file, const ChooseRegion& choose,
                       std::vector<uint8_t>& pixels) {
  const Orientation orientation = Orientation::of(file);
  const auto choose_stored = [&](ImageSize stored) {
    return orientation.as_stored(choose(orientation.upright(stored)), stored);
  };
  return orientation.upright(decode_as_stored(name, file, choose_stored, pixels), pixels);
}

ImageSize size_of_image(const std::string& name, Bytes file) {
  return Orientation::of(file).upright(size_as_stored(name, file));
}

}  // namespace coppice::data
