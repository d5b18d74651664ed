#include "data/image_dataset.h"

#include <cmath>
#include <numeric>
#include <set>

#include "data/formats/subset.h"
#include "data/loader.h"
#include "tensor/reference/reference.h"
#include "tests/data/copies.h"
#include "tests/data/lazy_device.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Image = std::vector<float>;

std::vector<uint8_t> ramp(int count) {
  std::vector<uint8_t> values(count);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

// Each image in the order C, H, W, by its place in the epoch.
std::vector<Image> load_images(const Copies& source, const ImageOptions& options, int64_t epoch = 0,
                               int workers = 1, int ranks = 1) {
  Runtime runtime(reference_device());
  const auto dataset = std::make_shared<ImageDataset>(std::make_shared<Copies>(source), options);
  std::vector<Image> images(dataset->size());
  for (int rank = 0; rank < ranks; ++rank) {
    Loader loader(runtime, dataset, {16, ranks, rank}, {.workers = workers});
    loader.start({.epoch = epoch});
    while (const Batch* batch = loader.next()) {
      const Tensor& pixels = batch->tensors.at("image");
      EXPECT_TRUE(pixels.is_contiguous(Layout::kChannelsLast));
      EXPECT_EQ(batch->tensors.at("label").to_vector<int64_t>(), batch->indices);
      for (int64_t row = 0; row < batch->size; ++row) {
        images[batch->first_place + row] = pixels.select(0, row).to_vector<float>();
      }
    }
  }
  return images;
}

TEST(ImageDataset, NormalizesEachChannel) {
  const Copies source(5, {2, 1, 2}, {0, 51, 255, 102});
  const auto images = load_images(source, {.mean = {0.5, 0.2}, .std = {0.25}, .limit = 3});
  ASSERT_EQ(images.size(), 3U);
  EXPECT_THAT(images[2], Pointwise(FloatNear(1e-6F), Image{-2, 2, 0, 0.8F}));
  EXPECT_EQ(load_images(source, {.limit = 9}).size(), 5U);
}

TEST(ImageDataset, CropsFromBlackPaddingAndFlips) {
  const auto outcomes = [](ImageOptions options) {
    options.mean = {-1 / 255.0};  // Each pixel becomes its value plus one, so black becomes 1.
    options.std = {1 / 255.0};
    std::set<std::string> found;
    for (const Image& image : load_images(Copies(200, {1, 2, 2}, {1, 2, 3, 4}), options)) {
      std::string digits;
      for (const float value : image) digits += std::to_string(std::lround(value) - 1);
      found.insert(digits);
    }
    return found;
  };
  EXPECT_THAT(outcomes({}), ElementsAre("1234"));
  EXPECT_THAT(outcomes({.pixels = {.flip = true}}), ElementsAre("1234", "2143"));
  EXPECT_THAT(outcomes({.pixels = {.crop_padding = 1}}),
              ElementsAre("0001", "0012", "0020", "0103", "0300", "1234", "2040", "3400", "4000"));
}

// Workers that share one generator state repeat their crops, with no error.
TEST(ImageDataset, AugmentationVariesBySampleAndEpochButNotByWorkerOrRank) {
  const Copies source(64, {1, 10, 10}, ramp(100));
  for (const ImageOptions& options : {ImageOptions{{.crop_padding = 4, .flip = true}},
                                      ImageOptions{{Framing::kRandomResizedCrop, {6, 6}}}}) {
    const std::vector<Image> images = load_images(source, options);
    // 64 draws from the 162 padded crops give 53 different ones on average. There are more resized.
    EXPECT_GT(std::set(images.begin(), images.end()).size(), 44U);
    const std::vector<Image> later = load_images(source, options, 1);
    int repeats = 0;
    for (int i = 0; i < 64; ++i) repeats += images[i] == later[i] ? 1 : 0;
    EXPECT_LT(repeats, 4);
    for (const int workers : {1, 4}) {
      for (const int ranks : {1, 2})
        EXPECT_EQ(load_images(source, options, 0, workers, ranks), images);
    }
  }
}

TEST(ImageDataset, RefusesOptionsThatDoNotSuit) {
  const auto refusal = [](const ImageOptions& options) {
    return input_error_of([&] { load_images(Copies(1, {1, 1, 1}, {0}), options); });
  };
  EXPECT_THAT(refusal({.mean = {0, 0, 0}}), HasSubstr("--mean: has 3 values"));
  EXPECT_THAT(refusal({.mean = {NAN}}), HasSubstr("--mean: must be a finite"));
  EXPECT_THAT(refusal({.std = {0}}), HasSubstr("--std: must be"));
  EXPECT_THAT(refusal({.pixels = {.crop_padding = -1}}), HasSubstr("crop padding"));
  EXPECT_THAT(refusal({{Framing::kRandomResizedCrop}}), HasSubstr("crop size"));
  EXPECT_THAT(refusal({{Framing::kCentreCrop, {5, 5}, 4}}), HasSubstr("does not fit"));
  EXPECT_THAT(refusal({.mix = {.mixup_alpha = 1}}), HasSubstr("class count"));
  EXPECT_THAT(refusal({.limit = -1}), HasSubstr("limit"));
}

TEST(ImageDataset, ErasesARectangleOfZerosAsOftenAsAsked) {
  int erased = 0;
  for (const Image& image : load_images(Copies(400, {2, 10, 10}, ramp(200)),
                                        {.mean = {-1}, .erase_probability = 0.25})) {
    std::set<int> rows;
    std::set<int> columns;
    for (int i = 0; i < 100; ++i) {
      if (image[i] != 0) continue;
      rows.insert(i / 10);
      columns.insert(i % 10);
    }
    EXPECT_EQ(std::ranges::count(image, 0), 2 * std::ssize(rows) * std::ssize(columns));
    erased += rows.empty() ? 0 : 1;
  }
  EXPECT_NEAR(erased, 100, 35);  // Four deviations.
}

// torchvision's whole recipe, on 26 images of which one is damaged, in steps of three shards.
struct RecipeEpoch {
  // By place: the image, and then its label's probabilities.
  std::map<int64_t, Image> load() const {
    Runtime runtime(sends_bytes ? DeviceFactory(lazy_device) : reference_device());
    const auto dataset = std::make_shared<ImageDataset>(
        std::make_shared<Copies>(26, ImageShape{3, 8, 9}, ramp(216), std::set<int64_t>{7}),
        ImageOptions{.pixels = {Framing::kRandomResizedCrop,
                                {6, 6},
                                0,
                                Interpolation::kBilinear,
                                0,
                                true,
                                {AugmentPolicy::kTrivialWide}},
                     .mean = {0.4, 0.5, 0.6},
                     .std = {0.3},
                     .erase_probability = 0.5,
                     .mix = {0.8, 1},
                     .classes = 26,
                     .sends_bytes = sends_bytes});
    std::map<int64_t, Image> rows;
    for (int rank = 0; rank < ranks; ++rank) {
      Loader loader(runtime, dataset, {12, ranks, rank, 3}, {workers, 1, OnBadSample::kReplace});
      loader.start({.shuffle = true, .epoch = epoch, .first_step = first_step, .repeats = 2});
      while (const Batch* batch = loader.next()) {
        EXPECT_EQ(batch->tensors.size(), 2U);
        for (int64_t row = 0; row < batch->size; ++row) {
          for (const auto& [name, tensor] : batch->tensors) {
            std::ranges::copy(tensor.select(0, row).to_vector<float>(),
                              std::back_inserter(rows[batch->first_place + row]));
          }
        }
      }
    }
    return rows;
  }

  int workers = 0;
  int ranks = 1;
  bool sends_bytes = false;
  int64_t epoch = 0;
  int64_t first_step = 0;
};

TEST(ImageDataset, TheWholeRecipeHasTheSameBitsWhoeverDoesTheWork) {
  for (int64_t epoch = 0; epoch < 3; ++epoch) {
    std::map<int64_t, Image> rows = RecipeEpoch{.epoch = epoch}.load();
    ASSERT_EQ(rows.size(), 26U);
    EXPECT_NE(RecipeEpoch{.epoch = epoch + 1}.load(), rows);
    EXPECT_EQ((RecipeEpoch{.workers = 3, .ranks = 2, .epoch = epoch}.load()), rows);
    EXPECT_EQ((RecipeEpoch{.workers = 2, .ranks = 3, .sends_bytes = true, .epoch = epoch}.load()),
              rows);
    rows.erase(rows.begin(), rows.find(12));
    EXPECT_EQ((RecipeEpoch{.epoch = epoch, .first_step = 1}.load()), rows);
  }
}

// Images that differ, of which the third is damaged.
class Ramps : public Copies {
 public:
  Ramps() : Copies(9, {3, 6, 5}, ramp(90), {2}) {}

  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    Copies::pixels(index, scratch);
    ++reads;
    for (uint8_t& value : scratch) value += index;
    return scratch;
  }

  mutable int reads = 0;
};

TEST(ImageDataset, KeptImagesAreReadOnceAndTheDeviceShiftsThemToTheSameBits) {
  const auto load = [](bool on_device, bool is_bf16, OnBadSample on_bad) {
    Runtime runtime(lazy_device);
    const auto source = std::make_shared<Ramps>();
    const auto dataset =
        std::make_shared<ImageDataset>(on_device ? keep_images(source) : source,
                                       ImageOptions{.pixels = {.crop_padding = 2, .flip = true},
                                                    .mean = {0.4, 0.5, 0.6},
                                                    .std = {0.3},
                                                    .erase_probability = 0.5,
                                                    .sends_bytes = on_device,
                                                    .shifts_on_device = true,
                                                    .is_bf16 = is_bf16});
    Image values;
    for (int64_t epoch = 0; epoch < 3; ++epoch) {
      Loader loader(runtime, dataset, {4}, {0, 1, on_bad});
      loader.start({.shuffle = true, .epoch = epoch});
      while (const Batch* batch = loader.next()) {
        const Tensor& images = batch->tensors.at("image");
        EXPECT_EQ(images.dtype() == DType::kBFloat16, on_device && is_bf16);
        std::ranges::copy((is_bf16 ? images.to(DType::kBFloat16) : images).to_vector<float>(),
                          std::back_inserter(values));
      }
    }
    EXPECT_EQ(source->reads == 8, on_device);
    return values;
  };
  for (const OnBadSample on_bad : {OnBadSample::kReplace, OnBadSample::kDrop}) {
    for (const bool is_bf16 : {false, true}) {
      EXPECT_EQ(load(true, is_bf16, on_bad), load(false, is_bf16, on_bad));
    }
  }
  EXPECT_THAT(error_of([&] { load(true, false, OnBadSample::kFail); }),
              ::testing::HasSubstr("2.jpg: is damaged."));
}

TEST(ImageDataset, MixesEachLabelWithTheOneBeforeItInItsShard) {
  Runtime runtime(reference_device());
  const auto source = std::make_shared<Copies>(6, ImageShape{1, 1, 1}, ramp(1));
  Loader loader(runtime,
                std::make_shared<ImageDataset>(source, ImageOptions{.mix = {5}, .classes = 6}),
                {.batch_size = 6, .shards = 2});
  loader.start();
  const Image labels = loader.next()->tensors.at("label").to_vector<float>();
  const float a = labels.front();
  const float b = labels.back();
  EXPECT_TRUE(a > 0 && a < 1 && b > 0 && b < 1 && a != b);
  EXPECT_THAT(labels,
              Pointwise(FloatNear(1e-6F), Image{a,     0,     1 - a, 0,     0,     0,      //
                                                1 - a, a,     0,     0,     0,     0,      //
                                                0,     1 - a, a,     0,     0,     0,      //
                                                0,     0,     0,     b,     0,     1 - b,  //
                                                0,     0,     0,     1 - b, b,     0,      //
                                                0,     0,     0,     0,     1 - b, b}));
}

TEST(ImageDataset, NamesADamagedImage) {
  EXPECT_EQ(
      input_error_of([] { load_images(Copies(3, {1, 1, 1}, {0}, {2}), {.advice = " Skip."}); }),
      "sample 2: 2.jpg: is damaged. Skip.");
}

}  // namespace
}  // namespace coppice::data
