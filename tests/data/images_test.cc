#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/file.h"
#include "data/formats/image_data.h"
#include "tensor/types/random.h"
#include "tests/data/formats/samples.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;
using ::testing::StartsWith;

constexpr const char* kTrainImages = "train-images-idx3-ubyte";
constexpr const char* kTrainLabels = "train-labels-idx1-ubyte";
constexpr const char* kTestImages = "t10k-images-idx3-ubyte";
constexpr const char* kTestLabels = "t10k-labels-idx1-ubyte";

Files tiny_set() {
  return {{kTrainImages, idx({2, 1, 2}, {0, 255, 255, 255})},
          {kTrainLabels, idx({2}, {1, 2})},
          {kTestImages, idx({1, 1, 2}, {7, 9})},
          {kTestLabels, idx({1}, {0})}};
}

std::string folder_with(const Files& files, const std::string& folder = fresh_folder()) {
  for (const auto& [name, content] : files) append_to_file(folder + '/' + name, content);
  return folder;
}

std::string refusal_of(const Files& changes) {
  Files files = changes;
  files.merge(tiny_set());
  return input_error_of([&] { open_image_data(folder_with(files)); });
}

TEST(Idx, ReadsAFolder) {
  const ImageSplits splits = open_image_data(folder_with(tiny_set()));
  EXPECT_EQ(splits.shape, (ImageShape{1, 1, 2}));
  EXPECT_EQ(splits.classes, 3);
  EXPECT_EQ(splits.train->size(), 2);
  EXPECT_EQ(splits.train->label(0), 1);
  EXPECT_THAT(pixels_of(*splits.train, 1), ElementsAre(255, 255));
  EXPECT_THAT(pixels_of(*splits.test, 0), ElementsAre(7, 9));
  EXPECT_THAT(splits.mean, ElementsAre(0.75));
  EXPECT_THAT(splits.std, ElementsAre(0.433));  // The root of 3/16.
  EXPECT_THAT(error_of([&] { splits.test->label(1); }), HasSubstr("has no image 1"));
}

TEST(Idx, NamesAndCompressionDoNotChangeTheChecksum) {
  Files files = tiny_set();
  const std::string checksum = open_image_data(folder_with(files)).checksum;
  const std::string images = files[kTrainImages];
  const Files respelled = {
      {"train-images.idx3-ubyte.gz", gzip(images.substr(0, 6)) + gzip(images.substr(6))},
      {"train-labels-idx1-ubyte.gz", files[kTrainLabels]},  // As some browsers save it.
      {"test-images-idx3-ubyte", gzip(files[kTestImages]) + std::string(9, '\0')},
      {"t10k-labels.idx1-ubyte", files[kTestLabels]}};
  const std::string root = fresh_folder();
  ASSERT_EQ(mkdir((root + "/raw").c_str(), 0777), 0);
  ASSERT_EQ(mkdir((root + "/raw/" + kTestLabels).c_str(), 0777), 0);
  folder_with(respelled, root + "/raw");
  EXPECT_EQ(open_image_data(root).checksum, checksum);
  EXPECT_EQ(open_image_data(root + "/raw/").checksum, checksum);

  for (auto& [name, content] : files) {
    content.back() ^= 1;
    EXPECT_NE(open_image_data(folder_with(files)).checksum, checksum) << name;
    content.back() ^= 1;
  }
}

TEST(Idx, NamesWhatIsMissing) {
  const std::string folder = folder_with(tiny_set());
  const auto refusal = [](const std::string& path) {
    return input_error_of([&] { open_image_data(path); });
  };
  EXPECT_THAT(refusal(folder + "/typo"), HasSubstr("/typo: cannot read: No such file"));
  EXPECT_THAT(refusal(folder_with({{"notes", "x"}}) + "/notes"), HasSubstr("is not a folder"));
  ASSERT_EQ(unlink((folder + '/' + kTestLabels).c_str()), 0);
  EXPECT_THAT(refusal(folder), StartsWith(folder + "/t10k-labels-idx1-ubyte: is missing"));
}

TEST(Idx, NamesTheFileAndTheCause) {
  const Files good = tiny_set();
  std::string bad_checksum = gzip(good.at(kTestImages));
  bad_checksum[bad_checksum.size() - 6] ^= 1;
  const std::vector<std::array<std::string, 3>> cases = {
      {kTrainLabels, idx({3}, {0, 1, 0}), "has 3 labels"},
      {kTestLabels, idx({1}, {3}), "has the label 3"},
      {kTestImages, idx({1, 2, 1}, {7, 9}), "must be the same size"},
      {kTrainImages, good.at(kTrainLabels), "swapped"},
      {kTrainLabels, good.at(kTrainImages), "swapped"},
      {kTestImages, idx({0, 1, 2}, {}), "is empty"},
      {kTestImages, idx({1, 1, 1, 5}, {1, 2, 3, 4, 5}), "at most 4 channels"},
      {kTestImages, "<!DOCTYPE html>", "not an IDX file"},
      {kTestImages, std::string{0, 0, 0x0d, 3}, "unsigned bytes"},
      {kTestImages, idx({1, 1, 1, 1, 1}, {0}), "5 axes"},
      {kTestImages, bad_checksum, "gzip data is damaged"},
      {kTestImages, gzip(idx({~0U, ~0U, ~0U}, {})), "over the limit of 4.0 GiB"},
      {kTestImages, gzip(idx({60000, 256, 256}, {})), "is truncated"},
      {kTestImages, gzip(good.at(kTestImages) + std::string(1 << 22, '\0')),
       "more than the 2 bytes"},
  };
  for (const auto& [name, content, cause] : cases) {
    EXPECT_THAT(refusal_of({{name, content}}), AllOf(HasSubstr(name + ": "), HasSubstr(cause)));
  }
}

TEST(Idx, RefusesEveryTruncation) {
  const std::string plain = tiny_set()[kTrainImages];
  for (const std::string& file : {plain, gzip(plain)}) {
    for (size_t size = 0; size < file.size(); ++size) {
      EXPECT_THAT(refusal_of({{kTrainImages, file.substr(0, size)}}),
                  HasSubstr("train-images-idx3-ubyte: is truncated"));
    }
  }
}

TEST(Idx, AChangedGzipFileIsRefusedOrReadsTheSame) {
  Files files = tiny_set();
  const std::string checksum = open_image_data(folder_with(files)).checksum;
  const std::string original = gzip(files[kTrainImages]);
  Random random{RandomKey(1)};
  for (int trial = 0; trial < 200; ++trial) {
    std::string& file = files[kTrainImages] = original;
    file[random.below(std::ssize(file))] = static_cast<char>(random.bits());
    input_error_of([&] { EXPECT_EQ(open_image_data(folder_with(files)).checksum, checksum); });
  }
}

TEST(EmbeddedSample, IsBalancedFashionMnist) {
  const ImageSplits splits = open_image_data("");
  EXPECT_EQ(splits.shape, (ImageShape{1, 28, 28}));
  EXPECT_EQ(splits.classes, 10);
  ASSERT_EQ(splits.train->size(), 6000);
  ASSERT_EQ(splits.test->size(), 1000);
  for (const auto& split : {splits.train, splits.test}) {
    for (int64_t i = 0; i < split->size(); ++i) ASSERT_EQ(split->label(i), i % 10);
  }
  EXPECT_THAT(splits.mean, ElementsAre(0.286));
  EXPECT_THAT(splits.std, ElementsAre(0.353));
  // The full set's first training image, an ankle boot, is the first of class 9.
  int sum = 0;
  for (const uint8_t pixel : pixels_of(*splits.train, 9)) sum += pixel;
  EXPECT_EQ(sum, 76247);
  EXPECT_EQ(splits.checksum, open_image_data("data/fashion_mnist_sample").checksum);
}

}  // namespace
}  // namespace coppice::data
