// What is learnt from the images themselves: checksums, statistics, sameness and copies.

#include <filesystem>

#include "base/text.h"
#include "data/formats/arrange.h"
#include "data/formats/image_data.h"
#include "data/formats/image_file.h"
#include "data/formats/pack_writer.h"
#include "data/formats/subset.h"
#include "data/formats/test_copies.h"
#include "tests/data/formats/samples.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;
using namespace test;
using ::testing::IsEmpty;

constexpr DataUse kEvaluation = DataUse::kEvaluation;

std::string folder_of(const Files& files) { return write_files(fresh_folder(), files); }

std::string pack_of(const std::string& folder, RecordKind kind) {
  std::string path = fresh_folder() + "/data.pack";
  write_pack(open_image_data(folder, {DataUse::kPacking}), path, {.records = {kind}});
  return path;
}

// All files have one size, since a decoder passes over what follows the image.
std::string padded_photo(int shade, ImageSize size = {8, 70}) {
  std::string file = photo(size, shade);
  file.resize(2000);
  return file;
}

std::string flat_photo(ImageSize size) {
  const std::vector<uint8_t> pixels(size.height * size.width * 3, 255);
  return encode_jpeg({pixels.data(), size.height, size.width, 3, 3 * size.width}, {});
}

Files two_splits(ImageSize size = {8, 70}) {
  Files files;
  int shade = 0;
  for (const char* name :
       {"train/a/0", "train/a/1", "train/b/0", "train/b/1", "val/a/0", "val/b/0"}) {
    files[fmt::format("{}.jpg", name)] = padded_photo(++shade, size);
  }
  return files;
}

// Images of 1x2 pixels, whose labels are 0, 1, 0 and so on.
Files idx_set(const std::vector<uint8_t>& train, const std::vector<uint8_t>& test) {
  Files files;
  for (const auto& [split, pixels] : {std::pair("train", train), std::pair("t10k", test)}) {
    const auto count = static_cast<uint32_t>(pixels.size() / 2);
    std::vector<uint8_t> labels(count);
    for (uint32_t i = 0; i < count; ++i) labels[i] = i % 2;
    files[fmt::format("{}-images-idx3-ubyte", split)] = idx({count, 1, 2}, pixels);
    files[fmt::format("{}-labels-idx1-ubyte", split)] = idx({count}, labels);
  }
  return files;
}

// An app's own, of 64x64 pixels. Each starts with its number.
class Numbered : public ImageSource {
 public:
  Numbered(int64_t first, int64_t size, int64_t classes = 2)
      : first_(first), size_(size), classes_(classes) {}

  int64_t size() const override { return size_; }
  ImageShape shape() const override { return {1, 64, 64}; }
  int64_t label(int64_t index) const override { return index % classes_; }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    ++reads;
    scratch.resize(shape().count());
    std::ranges::copy(stored_form(first_ + index), scratch.begin());
    return scratch;
  }

  mutable int64_t reads = 0;

 private:
  int64_t first_;
  int64_t size_;
  int64_t classes_;
};

ImageSplits own_data(const Numbered& train, const Numbered& test = {-100, 10}) {
  return {.train = std::make_shared<Numbered>(train),
          .test = std::make_shared<Numbered>(test),
          .classes = 3};
}

TEST(Checksum, OfFoldersFollowsEveryFileAndNoNameOrPlace) {
  const Files files = two_splits();
  const std::string checksum = open_image_data(folder_of(files)).checksum;
  Files renamed;
  for (const auto& [name, content] : files) {
    Files changed = files;
    changed[name] = padded_photo(9);
    EXPECT_NE(open_image_data(folder_of(changed)).checksum, checksum) << name;
    renamed[name + ".JPEG"] = content;
  }
  EXPECT_EQ(open_image_data(folder_of(renamed)).checksum, checksum);

  const std::string root = folder_of(files);
  fs::rename(root + "/train/b/0.jpg", root + "/train/a/2.jpg");  // Only its label changes.
  EXPECT_NE(open_image_data(root).checksum, checksum);
}

TEST(Checksum, OfLargeFoldersHasEverySizeAndBytesFromEachClass) {
  // Holes make the files large at no cost. The sample has room for 3 of the 41.
  Files files = {{"b/0.jpg", padded_photo(0)}};
  for (int i = 10; i < 50; ++i) files[fmt::format("a/{}.jpg", i)] = padded_photo(i);
  const std::string root = folder_of(files);
  fs::resize_file(root + "/a/11.jpg", uint64_t{3} << 30);
  const auto checksum = [&] { return open_image_data(root, {DataUse::kTiming}).checksum; };
  const std::string first = checksum();
  write_files(root, {{"a/12.jpg", padded_photo(1)}});
  EXPECT_EQ(checksum(), first);
  fs::resize_file(root + "/a/12.jpg", 2001);
  const std::string second = checksum();
  EXPECT_NE(second, first);
  write_files(root, {{"b/0.jpg", padded_photo(1)}});
  EXPECT_NE(checksum(), second);
}

TEST(Checksum, OfAPackFollowsItsRecords) {
  Files files = two_splits();
  const std::string root = folder_of(files);
  const std::string checksum = open_image_data(pack_of(root, RecordKind::kRaw)).checksum;
  write_files(root, {{"val/b/0.jpg", padded_photo(9)}});
  EXPECT_NE(open_image_data(pack_of(root, RecordKind::kRaw)).checksum, checksum);
}

TEST(Checksum, OfAnAppsDataFollowsItsPixelsAndLabels) {
  const ImageSplits splits = arranged(own_data({0, 20}), {});
  EXPECT_EQ(arranged(own_data({0, 20}), {}).checksum, splits.checksum);
  EXPECT_NE(arranged(own_data({1, 20}), {}).checksum, splits.checksum);
  EXPECT_NE(arranged(own_data({0, 20, 3}), {}).checksum, splits.checksum);
  EXPECT_NE(arranged(own_data({0, 20}, {-101, 10}), {}).checksum, splits.checksum);
  EXPECT_EQ(splits.version1_checksum, "");

  ImageSplits named = own_data({0, 20});
  named.checksum = "mine";
  named = arranged(named, {});
  EXPECT_EQ(named.checksum + named.version1_checksum, "minemine");
}

// The values are from the manifests of runs that version 0.1.0 made of these files.
TEST(Checksum, OfVersion1IsWhatStoredRunsHold) {
  const std::string root = folder_of(two_splits());
  const std::string pack = "tests/data/formats/fixtures/version1.pack";
  const ClassList list{"", {"b", "a"}};
  const auto old = [](const std::string& path, const DataRequest& request = {}) {
    return open_image_data(path, request).version1_checksum.substr(0, 16);
  };
  EXPECT_EQ(old(root), "97f9e27e784d92e5");
  EXPECT_EQ(old(root + "/train"), "b13aeea6cab74b77");
  EXPECT_EQ(old(root, {.classes = list, .val_fraction = 0.5}), "a05d3d3387d32223");
  EXPECT_EQ(old(pack), "8d9c83f67f46ef3f");
  EXPECT_EQ(old(pack, {.classes = list}), "a083f0c53ea7e963");
  EXPECT_EQ(old(""), "f8586077f5110e72");
  EXPECT_EQ(old("", {.val_fraction = 0.25}), "59cb731a220b06e5");
}

TEST(Statistics, NeverComeFromTheImagesThatAreScored) {
  Files files = two_splits({8, 8});
  const std::string root = folder_of(files);
  const std::vector<double> mean = open_image_data(root).mean;
  files["val/a/0.jpg"] = padded_photo(9, {8, 8});
  for (const std::string& both : {folder_of(files), pack_of(root, RecordKind::kRaw)}) {
    EXPECT_EQ(open_image_data(both, {kEvaluation}).mean, mean);
  }
  const std::string only_val =
      folder_of({{"val/a/0.jpg", photo({8, 8}, 1)}, {"val/b/0.jpg", photo({8, 8}, 2)}});
  for (const std::string& one :
       {root + "/train", only_val, pack_of(root + "/train", RecordKind::kRaw),
        pack_of(only_val, RecordKind::kRaw)}) {
    const ImageSplits splits = open_image_data(one, {kEvaluation});
    EXPECT_THAT(splits.mean, IsEmpty()) << one;
    EXPECT_THAT(splits.std, IsEmpty()) << one;
  }
  EXPECT_THAT(open_image_data(folder_of(two_splits()) + "/val", {kEvaluation}).mean,
              ElementsAre(0.485, 0.456, 0.406));
}

TEST(Statistics, LeaveOutTheImagesThatAreHeldOut) {
  const std::string root = folder_of(idx_set({0, 0, 10, 10, 255, 255, 100, 100}, {1, 2}));
  for (const DataUse use : {DataUse::kTraining, kEvaluation}) {
    const ImageSplits splits = open_image_data(root, {.use = use, .val_fraction = 0.5});
    ASSERT_EQ(splits.train->size(), 2);
    const int sum = pixels_of(*splits.train, 0)[0] + pixels_of(*splits.train, 1)[0];
    EXPECT_NEAR(splits.mean.at(0), sum / 2.0 / 255, 0.0005);
  }
}

TEST(Variety, ImagesThatCannotTellTheClassesApartAreRefused) {
  const auto refusal = [](const Files& files, DataUse use = DataUse::kTraining) {
    return input_error_of([&] { open_image_data(folder_of(files), {use}); });
  };
  EXPECT_THAT(refusal(idx_set({7, 7, 7, 7}, {1, 2})), HasSubstr("are all of one flat colour"));
  EXPECT_THAT(refusal(idx_set({1, 2, 3, 4}, {5, 6, 5, 6})),
              AllOf(HasSubstr("the test images in"), HasSubstr("are all the same")));
  const Files same = {{"a/0.jpg", photo({8, 70})}, {"b/0.jpg", photo({8, 70})}, {"b/1.jpg", ""}};
  for (const DataUse use : {DataUse::kTraining, kEvaluation, DataUse::kPacking}) {
    EXPECT_THAT(refusal(same, use), HasSubstr("/a/0.jpg, are all the same"));
  }
  EXPECT_THAT(refusal({{"a/0.jpg", flat_photo({8, 70})}, {"b/0.jpg", flat_photo({70, 9})}}),
              HasSubstr("are all of one flat colour"));
  // Each is flat, but their colours do tell them apart.
  EXPECT_EQ(open_image_data(folder_of(idx_set({7, 7, 9, 9}, {1, 2}))).train->size(), 2);
}

TEST(TestCopies, AreFoundInFoldersAndTheirPacks) {
  Files files = two_splits();
  EXPECT_EQ(count_test_copies(open_image_data(folder_of(files))), 0);
  files["val/a/1.jpg"] = files["train/a/1.jpg"];
  files["val/b/1.jpg"] = files["train/a/0.jpg"];  // Under another label.
  const std::string root = folder_of(files);
  for (const std::string& path :
       {root, pack_of(root, RecordKind::kRaw), pack_of(root, RecordKind::kJpeg)}) {
    ImageSplits splits = open_image_data(path);
    EXPECT_THAT(find_test_copies(splits), ElementsAre(1, 3)) << path;
    splits.train = limit_images(splits.train, 2);
    EXPECT_THAT(find_test_copies(splits), ElementsAre(3)) << path;
  }
  write_files(root, {{"train/a/bad.jpg", ""}, {"val/a/bad.jpg", ""}});
  EXPECT_EQ(count_test_copies(open_image_data(root)), 2);
}

TEST(TestCopies, AreFoundInMemoryAndAfterAHoldOut) {
  const std::string root = folder_of(idx_set({1, 2, 3, 4, 1, 2, 5, 6}, {9, 9, 5, 6, 2, 1}));
  EXPECT_THAT(find_test_copies(open_image_data(root)), ElementsAre(1));
  EXPECT_EQ(count_test_copies(open_image_data(root, {.val_fraction = 0.5})), 1);
  EXPECT_EQ(count_test_copies(open_image_data("")), 0);
  EXPECT_EQ(count_test_copies(own_data({0, 20}, {15, 10})), 5);
}

TEST(TestCopies, CostABoundedAmountOfReading) {
  const auto train = std::make_shared<Numbered>(0, 100'000);
  const auto test = std::make_shared<Numbered>(0, 100);
  EXPECT_EQ(count_test_copies({.train = train, .test = test}), 100);
  EXPECT_EQ((train->reads + test->reads) * train->shape().count(), 256 << 20);
}

}  // namespace
}  // namespace coppice::data
