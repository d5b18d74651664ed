#include <filesystem>
#include <fstream>

#include "base/file.h"
#include "data/formats/image_data.h"
#include "data/formats/image_file.h"
#include "data/formats/pack_writer.h"
#include "tests/data/formats/samples.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;
using ::testing::StartsWith;

constexpr const char* kVersion1 = "tests/data/formats/fixtures/version1.pack";

std::string photos(Files more = {}) {
  more.merge(Files{{"train/a/large.jpg", photo({300, 600})},
                   {"train/a/rough.jpg", image_fixture("grey.jpg")},
                   {"train/b/fine.jpg", photo({70, 90}, 1, 100)},
                   {"train/b/palette.png", image_fixture("palette.png")},
                   {"val/b/cmyk.jpg", image_fixture("cmyk.jpg")}});
  return write_files(fresh_folder(), more);
}

std::string pack_of(const std::string& folder, PackOptions options) {
  std::string path = fresh_folder() + "/data.pack";
  options.root = folder + '/';
  write_pack(open_image_data(folder, {DataUse::kPacking}), path, options);
  return path;
}

double mean_difference(const std::vector<uint8_t>& a, const std::vector<uint8_t>& b) {
  EXPECT_EQ(a.size(), b.size());
  double sum = 0;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) sum += std::abs(a[i] - b[i]);
  return sum / static_cast<double>(a.size());
}

void read_every_image(const ImageSplits& splits) {
  for (const auto& split : {splits.train, splits.test}) {
    for (int64_t i = 0; i < split->size(); ++i) pixels_of(*split, i);
  }
}

TEST(Pack, RawRecordsLoseNothing) {
  for (const std::string& source : {photos(), std::string()}) {
    const ImageSplits original = open_image_data(source);
    const ImageSplits packed =
        open_image_data(pack_of(source, {.records = {RecordKind::kRaw, 600}, .threads = 2}));
    EXPECT_EQ(std::tie(packed.shape, packed.classes, packed.class_names, packed.are_photos,
                       packed.mean, packed.std),
              std::tie(original.shape, original.classes, original.class_names, original.are_photos,
                       original.mean, original.std));
    for (const auto split : {&ImageSplits::train, &ImageSplits::test}) {
      ASSERT_EQ(labels_of(*(packed.*split)), labels_of(*(original.*split)));
      for (int64_t i = 0; i < (packed.*split)->size(); ++i) {
        ASSERT_EQ(pixels_of(*(packed.*split), i), pixels_of(*(original.*split), i));
      }
    }
  }
}

TEST(Pack, JpegRecordsAreShrunkEncodedOrKept) {
  const std::string folder = photos();
  const ImageSplits original = open_image_data(folder);
  const ImageSplits packed = open_image_data(pack_of(folder, {.records = {.max_side = 100}}));
  const ImageSplits raw = open_image_data(pack_of(folder, {.records = {RecordKind::kRaw, 100}}));
  EXPECT_EQ(packed.train->name(0), "train/a/large.jpg");
  EXPECT_EQ(packed.train->image_size(0), (ImageSize{50, 100}));
  // The waves are smooth, so each 6x6 block's middle is close to its mean.
  const std::vector<uint8_t> large = pixels_of(*original.train, 0);
  std::vector<uint8_t> middles;
  for (int i = 0; i < 50 * 100 * 3; ++i) {
    const auto at = [&](int offset) {
      return large[((i / 300 * 6 + offset) * 600 + i / 3 % 100 * 6 + offset) * 3 + i % 3];
    };
    middles.push_back((at(2) + at(3) + 1) / 2);
  }
  EXPECT_LT(mean_difference(pixels_of(*raw.train, 0), middles), 1.5);

  ImageScratch scratch;
  EXPECT_EQ(text_of(packed.train->stored_file(1, scratch)), image_fixture("grey.jpg"));
  EXPECT_EQ(text_of(packed.test->stored_file(0, scratch)), image_fixture("cmyk.jpg"));
  EXPECT_LT(packed.train->stored_file(2, scratch).size(), photo({70, 90}, 1, 100).size() / 2);
  EXPECT_LT(mean_difference(pixels_of(*packed.train, 2), pixels_of(*original.train, 2)), 3);
}

TEST(Pack, ASingleFolderIsScoredOnItsOwnPixels) {
  const std::string folder = photos() + "/train";
  const ImageSplits packed = open_image_data(pack_of(folder, {}), {DataUse::kEvaluation});
  ImageScratch scratch;
  EXPECT_EQ(text_of(packed.test->stored_file(2, scratch)), photo({70, 90}, 1, 100));
}

TEST(Pack, TurnedPhotosArePackedUpright) {
  const std::string folder =
      write_files(fresh_folder(), {{"train/a/0.jpg", photo({70, 90})},
                                   {"train/a/1.jpg", image_fixture("turned3.jpg")},
                                   {"train/b/0.jpg", image_fixture("turned8.jpg")},
                                   {"val/a/0.jpg", image_fixture("turned2.jpg")},
                                   {"val/b/0.jpg", image_fixture("turned6.jpg")}});
  const ImageSplits raw = open_image_data(pack_of(folder, {.records = {RecordKind::kRaw}}));
  EXPECT_EQ(text_of(pixels_of(*raw.test, 1)), image_fixture("turned6.jpg.rgb"));
  const ImageSplits packed = open_image_data(pack_of(folder, {}));
  for (const auto split : {&ImageSplits::train, &ImageSplits::test}) {
    for (int64_t i = 0; i < (raw.*split)->size(); ++i) {
      EXPECT_EQ((packed.*split)->image_size(i), (raw.*split)->image_size(i));
      EXPECT_LT(mean_difference(pixels_of(*(packed.*split), i), pixels_of(*(raw.*split), i)), 8);
    }
  }
}

// Its test record is turned6.jpg, tag and all. turned1.jpg has the same pixels, and no turn.
TEST(Pack, ATagInAStoredRecordTurnsNothing) {
  const ImageSplits splits =
      open_image_data("tests/data/formats/fixtures/version1_turned.pack", {DataUse::kEvaluation});
  EXPECT_EQ(text_of(pixels_of(*splits.test, 0)), image_fixture("turned1.jpg.rgb"));
}

TEST(Pack, GreyImagesStayGreyAsJpeg) {
  const std::string folder =
      write_files(fresh_folder(), {{"train-images-idx3-ubyte", idx({1, 1, 2}, {50, 50})},
                                   {"train-labels-idx1-ubyte", idx({1}, {0})},
                                   {"t10k-images-idx3-ubyte", idx({1, 1, 2}, {9, 9})},
                                   {"t10k-labels-idx1-ubyte", idx({1}, {0})}});
  EXPECT_THAT(pixels_of(*open_image_data(pack_of(folder, {})).train, 0), ElementsAre(50, 50));
}

TEST(Pack, OneThatIsOverwrittenInUseIsNamedAndNotSkipped) {
  const std::string path = pack_of(photos(), {});
  const ImageSplits splits = open_image_data(path);
  read_every_image(splits);
  const std::string other = read_file(pack_of(photos(), {.records = {RecordKind::kRaw}}), 1 << 20);
  std::ofstream(path, std::ios::binary) << other;
  const auto read_or_skip = [&] {
    try {
      read_every_image(splits);
    } catch (const InputError&) {
      return;
    }
  };
  EXPECT_THAT(error_of(read_or_skip), StartsWith(path + ": was overwritten while in use"));
}

TEST(Pack, DoesNotDependOnThreadsOrPlace) {
  EXPECT_EQ(read_file(pack_of(photos(), {.threads = 1}), 1 << 20),
            read_file(pack_of(photos(), {.threads = 5}), 1 << 20));
}

TEST(Pack, ABadImageLeavesNoFileUnlessItIsSkipped) {
  const std::string folder = photos({{"train/a/bad.jpg", photo({80, 80}).substr(0, 900)}});
  const std::string out = fresh_folder();
  const Ledger ledger;
  EXPECT_THAT(input_error_of([&] {
                write_pack(open_image_data(folder), out + "/x", {.threads = 3, .ledger = ledger});
              }),
              StartsWith(folder + "/train/a/bad.jpg: is a truncated"));
  EXPECT_TRUE(std::filesystem::is_empty(out));
  EXPECT_TRUE(ledger.balance().is_zero());

  int seen = 0;
  int skipped = 0;
  const std::string pack = pack_of(
      folder, {.on_image = [&] { ++seen; }, .on_bad_image = [&](const BadImage&) { ++skipped; }});
  EXPECT_EQ(std::pair(seen, skipped), std::pair(6, 1));
  EXPECT_THAT(labels_of(*open_image_data(pack).train), ElementsAre(0, 0, 1, 1));
}

TEST(Pack, TakesClassListsAndSplitsAsItsFolderDoes) {
  const std::string folder = photos() + "/train";
  const std::string pack = pack_of(folder, {});
  const DataRequest request{.classes = ClassList{"", {"b", "c", "a"}}};
  const ImageSplits packed = open_image_data(pack, request);
  const ImageSplits original = open_image_data(folder, request);
  ASSERT_THAT(labels_of(*packed.test), ElementsAre(2, 0));
  for (const int i : {0, 1}) EXPECT_EQ(folder + '/' + packed.test->name(i), original.test->name(i));
  EXPECT_EQ(open_image_data(pack, {DataUse::kEvaluation}).test->size(), 4);
}

TEST(Pack, OpensVersion1AndCountsItsMapping) {
  const DataRequest request;
  {
    const int descriptors = proc_entries("fd");
    const ImageSplits splits = open_image_data(kVersion1, request);
    EXPECT_EQ(proc_entries("fd"), descriptors);
    EXPECT_EQ(request.ledger.balance()[Resource::kMappings], 1);
    EXPECT_THAT(splits.class_names, ElementsAre("a", "b"));
    EXPECT_THAT(names_of(*splits.train), ElementsAre("train/a/colour.png", "train/b/grey.png"));
    EXPECT_THAT(labels_of(*splits.test), ElementsAre(1));
    EXPECT_EQ(text_of(pixels_of(*splits.test, 0)), image_fixture("grey.jpg.rgb"));
  }
  EXPECT_TRUE(request.ledger.balance().is_zero());
}

TEST(Pack, EveryChangedByteAndEveryTruncationIsReported) {
  const std::string good = read_file(kVersion1, 1 << 20);
  const std::string folder = fresh_folder();
  const auto refusal = [&](const std::string& file) {
    std::filesystem::remove(folder + "/x");
    return input_error_of(
        [&] { read_every_image(open_image_data(write_files(folder, {{"x", file}}) + "/x")); });
  };
  for (size_t at = 0; at < good.size(); ++at) {
    std::string changed = good;
    changed[at] ^= 4;
    ASSERT_THAT(refusal(changed), StartsWith(folder + "/x: ")) << at;
    if (at > 0) {
      ASSERT_THAT(refusal(good.substr(0, at)), HasSubstr("is truncated")) << at;
    }
  }
  EXPECT_THAT(refusal(std::string(good).replace(8, 1, "\2")), HasSubstr("version 2"));
  EXPECT_THAT(refusal(std::string(good).replace(100, 1, "?")),
              HasSubstr("image train/a/colour.png: is damaged"));
}

}  // namespace
}  // namespace coppice::data
