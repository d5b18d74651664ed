// Data sets as they are downloaded: CIFAR's pickles, MNIST's relatives, shards, and those not read.

#include "base/text.h"
#include "data/formats/image_data.h"
#include "tests/data/formats/samples.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;

std::string folder_of(const Files& files) { return write_files(fresh_folder(), files); }

std::string refusal_of(const std::string& path, DataUse use = DataUse::kPacking) {
  return input_error_of([&] { open_image_data(path, {use}); });
}

TEST(Downloads, CifarsPythonVersionIsReadThereOrFromAbove) {
  const std::string batch = image_fixture("cifar_batch");
  Files ten = {{"cifar-10-batches-py/test_batch", batch},
               {"cifar-10-batches-py/batches.meta", image_fixture("cifar_meta")},
               {"cifar-10-python.tar.gz", ""}};
  for (int i = 1; i <= 5; ++i) ten[fmt::format("cifar-10-batches-py/data_batch_{}", i)] = batch;
  const ImageSplits splits = open_image_data(folder_of(ten));
  EXPECT_EQ(splits.train->size(), 10);
  EXPECT_THAT(labels_of(*splits.test), ElementsAre(3, 9));
  EXPECT_EQ(splits.class_names.at(9), "c9");
  const std::vector<uint8_t> pixels = pixels_of(*splits.test, 1);
  for (int i = 0; i < 3072; ++i) ASSERT_EQ(pixels[i], (3072 + i % 3 * 1024 + i / 3) % 251);

  const std::string both =
      write_files(folder_of(ten), {{"cifar-100-python/train", batch},
                                   {"cifar-100-python/test", batch},
                                   {"cifar-100-python/meta", image_fixture("cifar_meta")}});
  EXPECT_THAT(refusal_of(both), HasSubstr("holds several data sets"));
  const ImageSplits hundred = open_image_data(both + "/cifar-100-python");
  EXPECT_THAT(labels_of(*hundred.train), ElementsAre(72, 4));
  EXPECT_EQ(hundred.class_names.size(), 100U);
  write_files(both, {{"cifar-100-python/test", image_fixture("cifar_meta")}});
  EXPECT_THAT(refusal_of(both + "/cifar-100-python"),
              HasSubstr("/test: is not a batch of CIFAR-100"));
}

TEST(Downloads, MnistsRelativesHaveTorchvisionsPixelsAndLabels) {
  const auto set = [](const std::string& start, const std::string& format,
                      const std::string& labels) {
    Files files;
    for (const char* split : {"train", "test"}) {
      files[fmt::format("{}-{}-images-idx3-ubyte.gz", start, split)] =
          gzip(idx({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}));
      files[fmt::format("{}-{}-labels-{}", start, split, format)] = labels;
    }
    return files;
  };
  const std::string root =
      folder_of(set("EMNIST/raw/emnist-letters", "idx1-ubyte", idx({2}, {26, 1})));
  const ImageSplits letters = open_image_data(root);
  EXPECT_EQ(letters.classes, 27);
  EXPECT_THAT(pixels_of(*letters.test, 0), ElementsAre(1, 2, 3, 4));
  write_files(root, set("EMNIST/raw/emnist-digits", "idx1-ubyte", idx({2}, {0, 9})));
  EXPECT_THAT(refusal_of(root),
              HasSubstr("several sets of IDX files: emnist-digits-*, emnist-letters-*"));
  EXPECT_EQ(open_image_data(root + "/EMNIST/raw/emnist-letters-test-labels-idx1-ubyte").checksum,
            letters.checksum);

  std::string table = idx({2, 2}, {0, 0, 0, 7, 1, 1, 1, 1, 0, 0, 0, 3, 2, 2, 2, 2});
  table[2] = 0x0c;
  EXPECT_THAT(labels_of(*open_image_data(folder_of(set("qmnist", "idx2-int", table))).test),
              ElementsAre(7, 3));
}

TEST(Shards, GiveWebDatasetsSamples) {
  const std::string root = folder_of({{"set-train-0.tar", shard()},
                                      {"set-train-1.tar.gz", gzip(shard())},
                                      {"val/0.tar", shard()},
                                      {"set-test-0.tar", "unlabelled"}});
  const ImageSplits splits = open_image_data(root, {DataUse::kPacking});
  EXPECT_THAT(splits.class_names, ElementsAre("0", "1", "2"));
  EXPECT_THAT(labels_of(*splits.train), ElementsAre(2, 0, 2, 0));
  EXPECT_EQ(splits.test->name(0), root + "/val/0.tar/a/0.png");
  for (int64_t i = 0; i < 4; ++i) {
    const std::string expected = image_fixture(i % 2 == 0 ? "colour.png.rgb" : "lossy.webp.rgb");
    EXPECT_EQ(pixels_of(*splits.train, i), std::vector<uint8_t>(expected.begin(), expected.end()));
  }
  EXPECT_EQ(open_image_data(root + "/set-train-1.tar.gz", {DataUse::kPacking}).train->size(), 2);
  EXPECT_THAT(refusal_of(root, DataUse::kTraining), HasSubstr("`coppice pack`"));
}

TEST(Shards, MayHaveTheirLabelsInJson) {
  const auto folder = [](const Files& tars) {
    Files files;
    for (const auto& [name, kind] : tars) files[name] = image_fixture("shard_" + kind + ".tar.gz");
    return folder_of(files);
  };
  EXPECT_THAT(
      labels_of(*open_image_data(folder({{"0.tgz", "numbers"}}), {DataUse::kPacking}).train),
      ElementsAre(2, 0));
  const ImageSplits named = open_image_data(folder({{"0.tgz", "names"}}), {DataUse::kPacking});
  EXPECT_THAT(named.class_names, ElementsAre("ant", "bee"));
  EXPECT_THAT(labels_of(*named.train), ElementsAre(1, 0));
  EXPECT_THAT(refusal_of(folder({{"0.tgz", "numbers"}, {"1.tgz", "names"}})),
              HasSubstr("both numbers and names"));
}

TEST(Shards, AreRefusedIfCutOrUnlabelled) {
  const auto refusal = [](const std::string& content) {
    return refusal_of(folder_of({{"0.tar", content}}));
  };
  const std::string whole = shard();
  for (size_t size = 0; size < whole.find_last_not_of('\0') + 512; size += 256) {
    EXPECT_THAT(refusal(whole.substr(0, size)), HasSubstr("0.tar: is truncated")) << size;
  }
  std::string changed = gzip(whole);
  changed[changed.size() - 6] ^= 1;
  EXPECT_THAT(refusal(changed), HasSubstr("damaged"));
  const size_t label = whole.find("a/0.cls");
  EXPECT_THAT(refusal(std::string(whole).erase(label, 1024)),
              HasSubstr("a/0.json is not JSON of at most 1.0 MiB with one number or name"));
  EXPECT_THAT(refusal(std::string(whole).erase(label, 2048)),
              HasSubstr("has no a/0.cls next to a/0.png"));
  EXPECT_THAT(refusal(std::string(whole).replace(label + 512, 1, "x")),
              HasSubstr("a/0.cls holds no whole number"));
}

TEST(Downloads, ThatAreNotReadAreNamed) {
  for (const auto& [name, advice] :
       std::map<std::string, std::string>{{"train_32x32.mat", "scipy.io.loadmat"},
                                          {"k49.npz", "NumPy"},
                                          {"data/train-0.parquet", "Parquet"},
                                          {"x.h5", "HDF5"},
                                          {"a-train.tfrecord-00000-of-00008", "TFRecord"},
                                          {"train/data.mdb", "LMDB"},
                                          {"train.zip", "Unpack it"},
                                          {"cifar-10-python.tar.gz", "Unpack it"}}) {
    const std::string root = folder_of({{name, "content"}, {"train.csv", "id,label\n"}});
    for (const std::string& path : {root, fmt::format("{}/{}", root, name)}) {
      EXPECT_THAT(refusal_of(path, DataUse::kTraining),
                  AllOf(HasSubstr(name + ": is "), HasSubstr(advice)));
    }
  }
  EXPECT_THAT(refusal_of(folder_of({{"0.jpg", ""}, {"labels.xlsx", ""}})),
              HasSubstr("labels.xlsx: is a workbook"));
}

}  // namespace
}  // namespace coppice::data
