#include "base/text.h"
#include "data/formats/image_file.h"
#include "data/formats/pack_layout.h"
#include "tensor/types/random.h"
#include "tests/data/formats/samples.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;
using ::testing::StartsWith;

constexpr ImageSize kJpegSize{41, 53};
constexpr ImageSize kPngSize{11, 13};

std::vector<uint8_t> pillows_pixels(const std::string& name, ImageSize size, const Region& region) {
  const std::string image = image_fixture(name + ".rgb");
  EXPECT_EQ(std::ssize(image), size.height * size.width * 3) << name;
  return copy_of_pixels(view_of_region(bytes_of(image).data(), size, 3, region));
}

Region random_region(Random& random, ImageSize size) {
  const int64_t top = random.below(size.height);
  const int64_t left = random.below(size.width);
  return {top, left, 1 + random.below(size.height - top), 1 + random.below(size.width - left)};
}

std::string refusal_of(const std::string& file, const ChooseRegion& choose = whole_image) {
  std::vector<uint8_t> pixels;
  try {
    decode_image("a.JPEG", bytes_of(file), choose, pixels);
  } catch (const BadImage& error) {
    return error.what();
  }
  return "(no error)";
}

RegionRequest first_pixel(ImageSize) { return {{0, 0, 1, 1}}; }

TEST(Decoders, EveryRegionOfEveryKindHasPillowsPixels) {
  ASSERT_EQ(image_fixture_names().size(), 74U);
  Random random{RandomKey(1)};
  std::vector<uint8_t> pixels;
  for (const std::string& name : image_fixture_names()) {
    const std::string file = image_fixture(name);
    ImageSize size = name.ends_with(".jpg") ? kJpegSize : kPngSize;
    if (name.starts_with("turned") && name[6] >= '5') size = {size.width, size.height};
    ASSERT_EQ(size_of_image(name, bytes_of(file)), size);
    for (int trial = 0; trial < 300; ++trial) {
      const Region region = trial == 0 ? whole_image(size).region : random_region(random, size);
      const ImageView view = decode_image(
          name, bytes_of(file), [&](ImageSize) { return RegionRequest{region}; }, pixels);
      ASSERT_EQ(copy_of_pixels(view), pillows_pixels(name, size, region))
          << name << ", trial " << trial;
      ASSERT_EQ(view.box, (Box{0, 0, 1.0 * region.height, 1.0 * region.width}));
    }
  }
}

TEST(Decoders, ReduceAJpegAsFarAsTheRequestAllows) {
  const std::string file = image_fixture("colour420.jpg");
  std::vector<uint8_t> pixels;
  const auto read = [&](ImageSize at_least) {
    const RegionRequest request{{9, 19, 32, 34}, at_least};
    return decode_image("", bytes_of(file), [&](ImageSize) { return request; }, pixels);
  };
  EXPECT_EQ(read({17, 1}).box, (Box{0, 0, 32, 34}));
  EXPECT_EQ(read({1, 18}).box, (Box{0, 0, 32, 34}));
  EXPECT_EQ(read({16, 17}).box, (Box{0.5, 0.5, 16, 17}));
  EXPECT_EQ(read({5, 5}).box, (Box{0.25, 0.75, 8, 8.5}));
  EXPECT_EQ(read({1, 1}).box, (Box{0.125, 0.375, 4, 4.25}));
  EXPECT_EQ(copy_of_pixels(read({16, 17})),
            pillows_pixels("colour420.jpg.by2", {21, 27}, {4, 9, 17, 18}));
  EXPECT_EQ(copy_of_pixels(read({5, 5})),
            pillows_pixels("colour420.jpg.by4", {11, 14}, {2, 4, 9, 10}));
  EXPECT_EQ(copy_of_pixels(read({1, 1})),
            pillows_pixels("colour420.jpg.by8", {6, 7}, {1, 2, 5, 5}));
}

// 41x53 pixels are 10.25x13.25 at a quarter. The last row and column are only partly the image's,
// and a mirror brings them to the front.
TEST(Decoders, ReduceATurnedJpegToPillowsUprightPixels) {
  struct Case {
    int orientation;
    double top;
    double left;
  };
  std::vector<uint8_t> pixels;
  for (const auto [orientation, top, left] : {Case{1, 0, 0},
                                              {2, 0, 0.75},
                                              {3, 0.75, 0.75},
                                              {4, 0.75, 0},
                                              {5, 0, 0},
                                              {6, 0, 0.75},
                                              {7, 0.75, 0.75},
                                              {8, 0.75, 0}}) {
    const std::string name = fmt::format("turned{}.jpg", orientation);
    const std::string file = image_fixture(name);
    const auto read = [&](ImageSize at_least) {
      const RegionRequest request{{8, 4, 16, 32}, at_least};
      return decode_image(name, bytes_of(file), [&](ImageSize) { return request; }, pixels);
    };
    const ImageView view = read({4, 8});
    EXPECT_EQ(view.box, (Box{top, left, 4, 8})) << name;
    EXPECT_EQ(copy_of_pixels(view),
              pillows_pixels(name + ".by4", orientation < 5 ? ImageSize{11, 14} : ImageSize{14, 11},
                             {2, 1, top > 0 ? 5 : 4, left > 0 ? 9 : 8}))
        << name;
    EXPECT_EQ(read({8, 4}).box.height, 8) << name;
  }
}

TEST(Decoders, TakeADamagedOrientationForUpright) {
  const std::string file = image_fixture("turned6.jpg");
  const size_t tiff = file.find("Exif") + 6;
  const size_t value = file.find("\x12\x01\x03", tiff) + 8;
  for (const size_t at : {tiff + 7, value}) {
    const std::string damaged = std::string(file).replace(at, 1, "\x7f");
    EXPECT_EQ(size_of_image("", bytes_of(damaged)), kJpegSize);
  }
}

TEST(Decoders, RefuseATruncatedFileWhateverTheRegion) {
  for (const char* name : {"colour420.jpg", "progressive.jpg", "restarts.jpg", "colour.png"}) {
    const std::string file = image_fixture(name);
    const size_t end_marker = is_png(bytes_of(file)) ? 12 : 2;
    for (size_t size = 8; size < file.size() - end_marker; ++size) {
      ASSERT_THAT(refusal_of(file.substr(0, size), first_pixel),
                  AllOf(StartsWith("a.JPEG: "), HasSubstr("truncated")))
          << name << " of " << size;
    }
  }
}

TEST(Decoders, RefuseHalfAFileOfAnyFormatWithoutPrinting) {
  ::testing::internal::CaptureStderr();
  for (const std::string& name : image_fixture_names()) {
    const std::string file = image_fixture(name);
    EXPECT_THAT(refusal_of(file.substr(0, file.size() / 2)), StartsWith("a.JPEG: ")) << name;
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST(Decoders, AcceptFlawsThatLoseNoPixel) {
  const std::string file = image_fixture("colour420.jpg");
  const size_t scan = file.find("\xff\xda");
  for (const std::string& flawed : {file + "a phone's trailer", file.substr(0, file.size() - 2),
                                    file.substr(0, scan) + "stray" + file.substr(scan)}) {
    std::vector<uint8_t> pixels;
    EXPECT_EQ(copy_of_pixels(decode_image("", bytes_of(flawed), whole_image, pixels)),
              pillows_pixels("colour420.jpg", kJpegSize, whole_image(kJpegSize).region));
  }
}

TEST(Decoders, NameTheCause) {
  std::string jpeg = image_fixture("colour420.jpg");
  jpeg[jpeg.find("\xff\xc0") + 9] = 0;  // No components.
  std::string png = image_fixture("colour.png");
  png[png.size() / 2] ^= 1;
  std::string scans = image_fixture("progressive.jpg");
  const size_t first_scan = scans.find("\xff\xda");
  const std::string scan =
      scans.substr(first_scan, scans.find("\xff\xc4", first_scan) - first_scan);
  for (int i = 0; i < 300; ++i) scans.insert(first_scan, scan);

  EXPECT_THAT(refusal_of(""), StartsWith("a.JPEG: is empty"));
  EXPECT_THAT(refusal_of("<html>"), StartsWith("a.JPEG: is not a JPEG, PNG, BMP"));
  EXPECT_THAT(refusal_of("1234ftypheic"), StartsWith("a.JPEG: is in the HEIC format"));
  EXPECT_THAT(refusal_of(jpeg), StartsWith("a.JPEG: is a damaged"));
  EXPECT_THAT(refusal_of(png, first_pixel), StartsWith("a.JPEG: is a damaged PNG"));
  EXPECT_THAT(refusal_of(scans), HasSubstr("over 256 JPEG scans"));
}

TEST(Decoders, RefuseAnImageOverThePixelLimitFromItsHeader) {
  std::string jpeg = image_fixture("progressive.jpg");
  jpeg.replace(jpeg.find("\xff\xc2") + 5, 4, "\xea\x60\xea\x60");
  std::string png = image_fixture("colour.png");
  png.replace(16, 8, std::string("\0\0\xea\x60\0\0\xea\x60", 8));
  const uint32_t crc = __builtin_bswap32(record_checksum(png.substr(12, 17)));
  png.replace(29, 4, stored_form(crc));
  const std::string side("\x60\xea\0\0", 4);
  const std::string bmp = image_fixture("runs8.bmp").replace(18, 8, side + side);
  const std::string tiff = image_fixture("cmyk.tif").replace(18, 4, side).replace(30, 4, side);
  for (const std::string& file : {jpeg, png, bmp, tiff, std::string("P5 60000 60000 255 ")}) {
    EXPECT_THAT(refusal_of(file), HasSubstr("60000x60000, over the limit of 134,217,728 pixels"));
  }
}

TEST(Decoders, ARegionOutsideTheImageIsTheCallersFault) {
  for (const char* name : {"grey.jpg", "grey.png"}) {
    const auto too_low = [](ImageSize size) { return RegionRequest{{1, 0, size.height, 1}}; };
    EXPECT_THAT(error_of([&] { refusal_of(image_fixture(name), too_low); }),
                HasSubstr("does not fit"));
  }
}

TEST(Decoders, GiveBackTheMemoryOfAnOutsizeImage) {
  std::vector<uint8_t> buffer;
  room_for(70 << 20, buffer);
  room_for(1000, buffer);
  EXPECT_LT(buffer.capacity(), 2000U);
}

}  // namespace
}  // namespace coppice::data
