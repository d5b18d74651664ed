// Each transform against torchvision's values, from tests/fixtures/make_transform_fixtures.py.

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "base/text.h"
#include "data/image_dataset.h"
#include "data/transforms/auto_augment.h"
#include "data/transforms/mix.h"
#include "data/transforms/normalizer.h"
#include "data/transforms/regions.h"
#include "data/transforms/warp.h"
#include "tensor/reference/reference.h"
#include "tests/data/copies.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;
using Bytes = std::vector<uint8_t>;

const std::map<std::string, Interpolation> kModes = {{"nearest", Interpolation::kNearest},
                                                     {"bilinear", Interpolation::kBilinear},
                                                     {"bicubic", Interpolation::kBicubic}};

Bytes bytes_of(const ImageView& image) {
  Bytes bytes;
  for (int64_t y = 0; y < image.height; ++y) {
    bytes.insert(bytes.end(), image.row(y), image.row(y) + image.width * image.channels);
  }
  return bytes;
}

ResizeAxis whole(int64_t from, int64_t to) { return {from, 0, static_cast<double>(from), to}; }

// `crop` is the source that the filters were made for.
Bytes resized(const Picture& image, Region crop, const Filter& rows, const Filter& columns,
              BlendLines blend = fastest_blend_lines()) {
  Region read = source_region(rows, columns);
  read.top += crop.top;
  read.left += crop.left;
  Bytes bytes;
  ResizeScratch scratch;
  resize(view_of_region(image.pixels, image.size(), image.channels, read), rows, columns,
         picture_in(bytes, {rows.size(), columns.size()}, image.channels), scratch, blend);
  return bytes;
}

std::vector<double> numbers_of(const Region& region) {
  const std::array numbers = {region.top, region.left, region.height, region.width};
  return {numbers.begin(), numbers.end()};
}

class Transforms : public ::testing::Test {
 protected:
  Bytes expected(const std::string& name) { return fixture.at(name).to_vector<uint8_t>(); }

  // It lasts until the next call.
  Picture load(const std::string& name) {
    const Shape& shape = fixture.at(name).shape();
    loaded = expected(name);
    return {loaded.data(), shape[0], shape[1], shape[2]};
  }

  // Each of torchvision's deciles must lie at about the same rank among our own draws.
  void expect_distribution(const std::string& name,
                           const std::function<std::vector<double>(Random&)>& draw) {
    constexpr int kDraws = 20'000;
    std::vector<std::vector<double>> draws;
    for (int i = 0; i < kDraws; ++i) {
      Random each(RandomKey(1), i);
      draws.push_back(draw(each));
    }
    const std::vector<double> deciles = fixture.at("deciles/" + name).to_vector<double>();
    for (size_t i = 0; i < deciles.size(); ++i) {
      double below = 0;
      double up_to = 0;
      for (const std::vector<double>& values : draws) {
        below += values[i / 9] < deciles[i] ? 1 : 0;
        up_to += values[i / 9] <= deciles[i] ? 1 : 0;
      }
      const double rank = static_cast<double>(i % 9 + 1) / 10;
      constexpr double kFourDeviations = 0.02;
      EXPECT_LT(below / kDraws, rank + kFourDeviations) << name << ' ' << i;
      EXPECT_GT(up_to / kDraws, rank - kFourDeviations) << name << ' ' << i;
    }
  }

  Runtime runtime{reference_device()};
  NamedTensors fixture = load_fixture(runtime, "transforms");
  Bytes loaded;
  Random random{RandomKey(1)};
};

TEST_F(Transforms, ResizedCropsHavePillowsBytes) {
  const Picture photo = load("photo");
  const Tensor& cases = fixture.at("resized_crops");
  for (const auto& [name, mode] : kModes) {
    for (int64_t i = 0; i < cases.size(0); ++i) {
      const std::vector<int64_t> n = cases.select(0, i).to_vector<int64_t>();
      for (const BlendLines blend : {blend_lines_portable, fastest_blend_lines()}) {
        EXPECT_EQ(resized(photo, {n[0], n[1]}, Filter(mode, whole(n[2], n[4])),
                          Filter(mode, whole(n[3], n[5])), blend),
                  expected(fmt::format("resized_crop/{}/{}", name, i)))
            << name << ' ' << i;
      }
    }
  }
  EXPECT_EQ(resized(photo, {}, Filter(Interpolation::kBilinear, {45, 0.5, 44.25, 9}),
                    Filter(Interpolation::kBilinear, {67, 0.25, 66.25, 11})),
            expected("boxed"));
}

TEST_F(Transforms, ResizeIsTheSameOnEachInstructionSetAndMirrorsAsFlipDoes) {
  for (int trial = 0; trial < 100; ++trial) {
    const auto side = [&] { return 1 + random.below(80); };
    Bytes memory;
    const Picture image = picture_in(memory, {side(), side()}, 1 + random.below(4));
    for (uint8_t& value : memory) value = trial % 2 == 0 ? random.bits() : 255 * random.below(2);
    const auto mode = static_cast<Interpolation>(random.below(3));
    const Filter rows(mode, whole(image.height, side()));
    Filter columns(mode, whole(image.width, side()));
    Bytes plain = resized(image, {}, rows, columns, blend_lines_portable);
    flip({plain.data(), rows.size(), columns.size(), image.channels});
    columns.mirror();
    ASSERT_EQ(resized(image, {}, rows, columns), plain) << trial;
  }
}

TEST_F(Transforms, EvaluationHasTheBytesOfResizeAndCenterCrop) {
  const Copies source(1, {3, 45, 67}, expected("photo"));
  ImagePipeline pipeline;
  for (const auto& [name, mode] : kModes) {
    for (const auto& [side, crop] : {std::pair{20, 15}, {45, 12}, {58, 14}}) {
      EXPECT_EQ(bytes_of(pipeline.run(source, 0, {Framing::kCentreCrop, {crop, crop}, side, mode},
                                      random)),
                expected(fmt::format("centre_crop/{}/{}", name, side)))
          << name << ' ' << side;
    }
  }
}

TEST_F(Transforms, FlipsAndNormalizesToTheBitOnHostAndDevice) {
  const Picture image = load("centre_crop/bilinear/20");
  flip(image);
  const Normalizer normalizer({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}, 3);
  const Tensor& normalized = fixture.at("flipped_and_normalized");
  std::vector<float> values(loaded.size());
  normalizer.write(image.view(), values.data());
  EXPECT_EQ(values, normalized.permute({1, 2, 0}).to_vector<float>());
  const Tensor bytes = Tensor::from(runtime, {1, 15, 15, 3}, loaded).permute({0, 3, 1, 2});
  EXPECT_EQ(normalizer.convert(bytes).to_vector<float>(), normalized.to_vector<float>());
}

TEST_F(Transforms, TrivialAugmentsOperationsHavePillowsBytes) {
  const std::vector<double> magnitudes = fixture.at("magnitudes").to_vector<double>();
  const std::vector<int64_t> is_signed = fixture.at("signed").to_vector<int64_t>();
  int cases = 0;
  for (const auto& [name, result] : fixture) {
    const std::vector<std::string> words = split(name, '/');  // Op, image, mode, strength.
    if (words[0] != "augment") continue;
    const int op = std::stoi(words[1]);
    const int strength = std::stoi(words[4]);
    const double magnitude = magnitudes[op * kStrengths + std::abs(strength)];
    Bytes scratch;
    augment(load(words[2]),
            {static_cast<ImageOp>(op), is_signed[op] == 1 && strength < 0 ? -magnitude : magnitude},
            kModes.at(words[3]), scratch);
    EXPECT_EQ(loaded, expected(name)) << name;
    ++cases;
  }
  EXPECT_EQ(cases, 3 * kImageOps + 4);
}

TEST_F(Transforms, TrivialAugmentDrawsEvenlyFromTorchvisionsSpace) {
  const std::vector<double> magnitudes = fixture.at("magnitudes").to_vector<double>();
  const std::vector<int64_t> is_signed = fixture.at("signed").to_vector<int64_t>();
  ASSERT_EQ(std::ssize(magnitudes), kImageOps * kStrengths);
  for (int i = 0; i < kImageOps * kStrengths; ++i) {
    EXPECT_NEAR(magnitude_of(static_cast<ImageOp>(i / kStrengths), i % kStrengths,
                             AugmentPolicy::kTrivialWide, {}),
                magnitudes[i], 1e-6 * magnitudes[i]);
  }
  std::array<int, kImageOps> counts{};
  std::array<int, kImageOps> negated{};
  for (int i = 0; i < 1000 * kImageOps; ++i) {
    const auto [drawn, second] = draw_augmentations({AugmentPolicy::kTrivialWide}, {}, random);
    ASSERT_EQ(second.op, ImageOp::kIdentity);
    ++counts.at(static_cast<int>(drawn.op));
    negated.at(static_cast<int>(drawn.op)) += drawn.magnitude < 0 ? 1 : 0;
  }
  for (int op = 0; op < kImageOps; ++op) {
    EXPECT_NEAR(counts[op], 1000, 120);  // Four deviations. A magnitude of 0 has no sign.
    EXPECT_NEAR(negated[op], is_signed[op] * 484, is_signed[op] * 88);
  }
}

TEST_F(Transforms, RandAugmentDrawsTwoOfTorchvisionsOperationsAtItsStrength) {
  const std::vector<double> magnitudes = fixture.at("ra/magnitudes").to_vector<double>();
  const std::vector<int64_t> is_signed = fixture.at("signed").to_vector<int64_t>();
  std::map<std::pair<ImageOp, ImageOp>, int> pairs;
  std::array<int, kImageOps> negated{};
  for (int i = 0; i < 100 * kImageOps * kImageOps; ++i) {
    const int strength = i % kStrengths;
    const auto drawn =
        draw_augmentations({AugmentPolicy::kRandAugment, strength}, {200, 300}, random);
    ++pairs[{drawn[0].op, drawn[1].op}];
    for (const auto& [op, magnitude] : drawn) {
      const double wanted = magnitudes.at(static_cast<int>(op) * kStrengths + strength);
      ASSERT_NEAR(std::abs(magnitude), wanted, 1e-6 * wanted);
      negated.at(static_cast<int>(op)) += std::signbit(magnitude) ? 1 : 0;
    }
  }
  EXPECT_EQ(std::ssize(pairs), kImageOps * kImageOps);
  for (const auto& [ops, count] : pairs) EXPECT_NEAR(count, 100, 40);  // Four deviations.
  for (int op = 0; op < kImageOps; ++op) {
    EXPECT_NEAR(negated[op], is_signed[op] * 1400, is_signed[op] * 150);
  }
}

TEST_F(Transforms, AutoAugmentDrawsTorchvisionsPairsWithItsChances) {
  constexpr int kDraws = 50'000;
  for (const auto& [name, policy] : {std::pair{"imagenet", AugmentPolicy::kImageNet},
                                     {"cifar10", AugmentPolicy::kCifar10},
                                     {"svhn", AugmentPolicy::kSvhn}}) {
    using Outcome = std::array<int64_t, 4>;
    const auto outcome_of = [](double op1, double magnitude1, double op2, double magnitude2) {
      return Outcome{std::lround(op1), std::lround(magnitude1 * 100), std::lround(op2),
                     std::lround(magnitude2 * 100)};
    };
    std::map<Outcome, int> counts;
    for (int i = 0; i < kDraws; ++i) {
      const auto [a, b] = draw_augmentations({policy}, {200, 300}, random);
      ++counts[outcome_of(static_cast<int>(a.op), a.magnitude, static_cast<int>(b.op),
                          b.magnitude)];
    }
    const Tensor& table = fixture.at(fmt::format("outcomes/{}", name));
    EXPECT_EQ(std::ssize(counts), table.size(0)) << name;
    for (int64_t i = 0; i < table.size(0); ++i) {
      const std::vector<double> row = table.select(0, i).to_vector<double>();
      const double wanted = row[4] * kDraws;
      EXPECT_NEAR(counts[outcome_of(row[0], row[1], row[2], row[3])], wanted, 4 * std::sqrt(wanted))
          << name << ' ' << i;
    }
  }
  Bytes scratch;
  augment(load("upright"), {ImageOp::kInvert}, Interpolation::kNearest, scratch);
  EXPECT_EQ(loaded, expected("inverted"));
}

TEST_F(Transforms, ThePipelineAppliesBothOperationsInTurn) {
  const Copies source(1, {3, 22, 26}, expected("colour"));
  const AugmentOptions options{AugmentPolicy::kRandAugment, 20};
  ImagePipeline pipeline;
  for (int i = 0; i < 20; ++i) {
    Random ours(RandomKey(2), i);
    Random same = ours;
    pipeline.run(source, 0, {}, same);  // The draws that come before.
    const Picture picture = load("colour");
    Bytes scratch;
    for (const Augmentation& each : draw_augmentations(options, picture.size(), same)) {
      augment(picture, each, Interpolation::kBilinear, scratch);
    }
    EXPECT_EQ(bytes_of(pipeline.run(source, 0, {.auto_augment = options}, ours)), loaded);
  }
}

TEST_F(Transforms, EveryOperationTakesTinyAndFlatImages) {
  for (int op = 0; op < kImageOps; ++op) {
    for (int trial = 0; trial < 30; ++trial) {
      Bytes memory;
      Bytes scratch;
      const Picture black =
          picture_in(memory, {1 + random.below(4), 1 + random.below(4)}, 1 + random.below(4));
      const auto kind = static_cast<ImageOp>(op);
      augment(black, {kind, magnitude_of(kind, trial, AugmentPolicy::kTrivialWide, {})},
              static_cast<Interpolation>(trial % 3), scratch);
      EXPECT_THAT(memory, ::testing::Each(0)) << op;
    }
  }
}

TEST_F(Transforms, MixesAsTorchvisionDoes) {
  for (const std::string name : {"mixup", "cutmix"}) {
    const std::vector<double> draws = fixture.at(name + "/share_x_y").to_vector<double>();
    const Tensor images = fixture.at("mix/images").contiguous(Layout::kChannelsLast);
    const Tensor targets = fixture.at("mix/targets").clone();
    mix_rows(images, targets,
             name == "mixup"
                 ? Mix{draws[0]}
                 : cutmix_at({7, 9}, std::lround(draws[2]), std::lround(draws[1]), draws[0]));
    EXPECT_FALSE(is_close(images, fixture.at("mix/images"), 0.1));
    EXPECT_TRUE(is_close(images, fixture.at(name + "/images"), 0));
    EXPECT_TRUE(is_close(targets, fixture.at(name + "/targets"), 0));
  }
}

TEST_F(Transforms, CropsAndErasuresFollowTorchvisionsDistributions) {
  expect_distribution("crop",
                      [](Random& r) { return numbers_of(draw_resized_crop({375, 500}, r)); });
  expect_distribution("erasure", [](Random& r) { return numbers_of(draw_erasure({300, 500}, r)); });
  const Tensor& thin = fixture.at("thin_crops");
  EXPECT_EQ(numbers_of(draw_resized_crop({20, 1001}, random)),
            thin.select(0, 0).to_vector<double>());
  EXPECT_EQ(numbers_of(draw_resized_crop({1001, 20}, random)),
            thin.select(0, 1).to_vector<double>());
}

TEST_F(Transforms, MixesFollowTorchvisionsDistributions) {
  const auto share_under = [](MixOptions options) {
    return [=](Random& r) { return std::vector{draw_mix(options, {300, 500}, r).own_share}; };
  };
  expect_distribution("mixup", share_under({.mixup_alpha = 0.2}));
  expect_distribution("cutmix", share_under({.cutmix_alpha = 1}));
  int patches = 0;
  for (int i = 0; i < 1000; ++i) {
    const Mix mix = draw_mix({1e-320, 1e9}, {8, 8}, random);
    ASSERT_TRUE(mix.own_share >= 0 && mix.own_share <= 1);
    patches += mix.patch ? 1 : 0;
  }
  EXPECT_NEAR(patches, 500, 64);
}

}  // namespace
}  // namespace coppice::data
