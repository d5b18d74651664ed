#include <filesystem>
#include <set>

#include "base/split.h"
#include "data/formats/selection.h"
#include "data/image_data.h"
#include "tests/data/formats/samples.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;
using namespace test;
using ::testing::Each;
using ::testing::StartsWith;

std::string folder_of(const std::vector<std::string>& images, Files others = {}) {
  for (const std::string& name : images) others[name] = photo({8, 70});
  return write_files(fresh_folder(), others);
}

std::string refusal_of(const std::string& folder, const DataRequest& request = {}) {
  return input_error_of([&] { open_image_data(folder, request); });
}

std::vector<std::string> paths_in(const std::string& folder, const ImageSource& source) {
  std::vector<std::string> names = names_of(source);
  for (std::string& name : names) name.erase(0, folder.size() + 1);
  return names;
}

DataRequest with_classes(const std::string& text, DataUse use = DataUse::kEvaluation) {
  return {.use = use, .classes = ClassList{"classes.txt", split(text, '\n')}};
}

TEST(ClassFolders, AMessyFolderLoadsInTorchvisionsOrder) {
  const std::string root = folder_of(
      {"train/Zebra/10.jpg", "train/Zebra/9.JPG", "train/Zebra/a/x.jpg", "train/Zebra/a/b/x.jpg",
       "train/Zebra/a b/x.jpg", "train/Zebra/no extension", "train/Zebra/old.jpg.bak",
       "train/été à/naïve photo.jpeg", "train/.ipynb_checkpoints/x.jpg", "train/__MACOSX/x.jpg",
       "train/loose.jpg", "elsewhere/x.jpg", "val/été à/x.jpg", "test/unlabelled.jpg"},
      {{"train/Zebra/.DS_Store", "x"},
       {"train/Zebra/._9.JPG", "x"},
       {"train/Zebra/Thumbs.db", "x"},
       {"train/Zebra/png.JPEG", image_fixture("alpha.png")}});
  fs::create_directory_symlink("../elsewhere", root + "/train/ant");
  fs::create_symlink("x.jpg", root + "/elsewhere/y.jpg");
  fs::create_directory_symlink("..", root + "/train/Zebra/a/cycle");
  fs::create_directory_symlink("..", root + "/train/Zebra/up");

  const ImageSplits splits = open_image_data(root + "//");
  EXPECT_THAT(splits.class_names, ElementsAre("Zebra", "ant", "été à"));
  EXPECT_THAT(paths_in(root + "/train", *splits.train),
              ElementsAre("Zebra/10.jpg", "Zebra/9.JPG", "Zebra/no extension", "Zebra/png.JPEG",
                          "Zebra/a/x.jpg", "Zebra/a b/x.jpg", "Zebra/a/b/x.jpg", "ant/x.jpg",
                          "ant/y.jpg", "été à/naïve photo.jpeg"));
  EXPECT_THAT(labels_of(*splits.train), ElementsAre(0, 0, 0, 0, 0, 0, 0, 1, 1, 2));
  EXPECT_THAT(labels_of(*splits.test), ElementsAre(2));
  EXPECT_EQ(splits.train->image_size(3), (ImageSize{11, 13}));
  EXPECT_EQ(pixels_of(*splits.train, 8).size(), 8U * 70 * 3);
  EXPECT_TRUE(splits.are_photos);
  EXPECT_EQ(splits.shape, (ImageShape{3, 0, 0}));
  EXPECT_THAT(splits.mean, ElementsAre(0.485, 0.456, 0.406));
  EXPECT_THAT(labels_of(*open_image_data(root, {DataUse::kEvaluation}).test), ElementsAre(2));
}

TEST(ClassFolders, SmallImagesOfOneSizeAreNoPhotos) {
  Files files = {{"test/b/0.png", image_fixture("grey.png")}};
  for (int i = 100; i < 400; ++i)
    files[concat_text("train/", i < 250 ? 'a' : 'b', '/', i, ".png")] = image_fixture("grey.png");
  files["train/a/101.png"] = photo({20, 30});  // Between two that are sampled.
  const ImageSplits splits = open_image_data(folder_of({}, files));
  EXPECT_FALSE(splits.are_photos);
  EXPECT_EQ(splits.shape, (ImageShape{3, 11, 13}));
  EXPECT_EQ(pixels_of(*splits.train, 1).size(), 11U * 13 * 3);
  double sum = 0;
  for (const uint8_t value : image_fixture("grey.png.rgb")) sum += value;
  EXPECT_THAT(splits.mean, Each(::testing::DoubleNear(sum / (11 * 13 * 3) / 255, 0.002)));
}

TEST(ClassFolders, ABadFileIsNamedWhenItIsRead) {
  const std::string root = folder_of({"a/0.jpg"}, {{"b/1.jpg", ""}, {"b/2.bmp", "BM..."}});
  fs::create_symlink("gone", root + "/b/3.png");
  const ImageSplits splits = open_image_data(root, {DataUse::kEvaluation});
  ASSERT_EQ(splits.test->size(), 4);
  for (int64_t i = 1; i < 4; ++i) {
    EXPECT_THROW(pixels_of(*splits.test, i), BadImage);
    EXPECT_THAT(error_of([&] { pixels_of(*splits.test, i); }),
                StartsWith(concat_text(root, "/b/", i)));
  }
}

TEST(ClassFolders, ASingleFolderIsSplitByClass) {
  std::vector<std::string> images = {"bus/0.jpg", "car/0.jpg", "car/1.jpg"};
  for (int i = 0; i < 20; ++i) images.push_back(concat_text("train/", i, ".jpg"));
  const std::string root = folder_of(images);
  const ImageSplits splits = open_image_data(root, {.val_fraction = 0.25});
  EXPECT_THAT(splits.class_names, ElementsAre("bus", "car", "train"));
  EXPECT_THAT(labels_of(*splits.test), ElementsAre(1, 2, 2, 2, 2, 2));
  std::multiset<std::string> all;
  for (const auto& part : {splits.train, splits.test}) {
    for (const std::string& path : paths_in(root, *part)) all.insert(path);
  }
  EXPECT_EQ(all, std::multiset(images.begin(), images.end()));

  const std::string moved = folder_of(images);
  const ImageSplits again =
      open_image_data(moved, {.use = DataUse::kEvaluation, .val_fraction = 0.25});
  EXPECT_EQ(paths_in(moved, *again.test), paths_in(root, *splits.test));
  EXPECT_EQ(again.checksum, splits.checksum);
  EXPECT_NE(open_image_data(root).checksum, splits.checksum);
  EXPECT_EQ(open_image_data(root).val_fraction, 0.1);
  EXPECT_EQ(open_image_data(root, {DataUse::kEvaluation}).test->size(), 23);
  EXPECT_THAT(refusal_of(root, {.val_fraction = 1}), StartsWith("--val-fraction: must be"));
}

TEST(ClassFolders, AListFixesTheLabels) {
  const std::string root = folder_of({"val/n2/0.jpg", "val/n4/0.jpg", "val/n5/0.jpg"});
  for (const char* list : {"n1\nn5\nn2\nn3\nn4", "# Five\n\"n1\",\n n5/\n\nn2\t\nn3\nn4\n",
                           "n1 tench, Tinca tinca\nn5 hen\nn2,owl\nn3\tbee\nn4 ant"}) {
    const ImageSplits splits = open_image_data(root, with_classes(list));
    EXPECT_THAT(splits.class_names, ElementsAre("n1", "n5", "n2", "n3", "n4"));
    EXPECT_THAT(labels_of(*splits.test), ElementsAre(2, 4, 1));
  }
  EXPECT_THAT(labels_of(*open_image_data(root, with_classes("n5\nn2")).test), ElementsAre(1, 0));
  EXPECT_THAT(refusal_of(root, with_classes("n2\nn4\nN5")),
              StartsWith("classes.txt: lacks the data's class 'n5', and names 'N5'"));
  EXPECT_THAT(refusal_of(root, with_classes("n2\nn4\nn2")), HasSubstr("'n2' twice"));
  EXPECT_THAT(refusal_of(root, with_classes("\n")), HasSubstr("names no class"));
  EXPECT_THAT(refusal_of("", with_classes("a")), HasSubstr("no class names"));
  EXPECT_THAT(refusal_of(root), HasSubstr("no training images"));
  EXPECT_EQ(open_image_data(root, {DataUse::kTiming}).train->size(), 3);
}

TEST(ClassFolders, ExplainALayoutThatWouldGiveWrongLabels) {
  const auto refusal = [](const std::vector<std::string>& files) {
    return refusal_of(folder_of(files));
  };
  EXPECT_THAT(refusal({"0.jpg"}), HasSubstr("holds no class folders"));
  EXPECT_THAT(refusal({"set/train/a/0.jpg", "set/val/a/0.jpg"}),
              HasSubstr("only one class folder, 'set'"));
  EXPECT_THAT(refusal({"train/a/0.jpg", "train/b/0.jpg", "val/0.jpg"}),
              HasSubstr("/val: has no class folders"));
  EXPECT_THAT(refusal({"train/0.jpg", "test/0.jpg"}), HasSubstr("/train: has no class folders"));
  EXPECT_THAT(refusal({"train/a/0.jpg", "val/b/0.jpg"}), HasSubstr("/val/b: is not a class of"));
  EXPECT_THAT(refusal({"train/a/0.jpg", "train/b/0.txt", "val/a/0.jpg"}),
              HasSubstr("/train/b: holds no images"));
  EXPECT_THAT(refusal({"a/0.jpg", "b/0.jpg"}), HasSubstr("no class has two images"));
  EXPECT_THAT(refusal_of(folder_of({"set/a/0.jpg"}), {DataUse::kPacking}), HasSubstr("only one"));
  EXPECT_EQ(open_image_data(folder_of({"all/0.jpg"}), {DataUse::kPacking}).train->size(), 1);
}

TEST(ClassFolders, APairOfSplitsWithLongerNamesIsNotTwoClasses) {
  for (const auto& [train, test] : {std::pair<std::string, std::string>{"training_set", "test_set"},
                                    {"ILSVRC2012_img_train", "ILSVRC2012_img_val"},
                                    {"training_data", "testing_data"},
                                    {"TrainData", "ValidationData"}}) {
    const ImageSplits splits =
        open_image_data(folder_of({train + "/a/0.jpg", train + "/b/0.jpg", test + "/b/0.jpg"}));
    EXPECT_THAT(splits.class_names, ElementsAre("a", "b")) << train;
    EXPECT_THAT(labels_of(*splits.test), ElementsAre(1)) << train;
  }
  EXPECT_THAT(refusal_of(folder_of({"train_images/0.jpg", "test_images/0.jpg"})),
              HasSubstr("/train_images: has no class folders"));
  EXPECT_THAT(
      refusal_of(folder_of({"train1/a/0.jpg", "val1/a/0.jpg", "train2/a/0.jpg", "val2/a/0.jpg"})),
      HasSubstr("train1 and train2 may be"));
  const std::string places = folder_of({"train_station/hall/0.jpg", "valley/green/0.jpg"});
  EXPECT_THAT(open_image_data(places, {DataUse::kEvaluation}).class_names,
              ElementsAre("train_station", "valley"));
}

TEST(ClassFolders, ABrokenLinkIsNamedWhereItWouldChangeTheData) {
  const auto with_link = [](const std::string& link) {
    std::string root = folder_of({"train/a/0.jpg", "train/a/1.jpg", "train/c/0.jpg"});
    fs::create_symlink("gone", root + link);
    return root;
  };
  EXPECT_THAT(refusal_of(with_link("/val")), HasSubstr("/val: cannot read"));
  EXPECT_THAT(refusal_of(with_link("/train/b")), HasSubstr("/train/b: cannot read"));
  const SharedImages images =
      open_image_data(with_link("/train/c/more"), {DataUse::kPacking}).train;
  ASSERT_EQ(images->size(), 4);
  EXPECT_THROW(pixels_of(*images, 3), BadImage);
  for (const char* harmless : {"/latest", "/train/labels.csv", "/train/c/0.xml"}) {
    EXPECT_EQ(open_image_data(with_link(harmless), {DataUse::kPacking}).train->size(), 3);
  }
}

TEST(LimitImages, SpreadsOverSortedClassesAndOtherwiseTakesTheFirst) {
  const std::string root =
      folder_of({"a/0.jpg", "a/1.jpg", "b/0.jpg", "b/1.jpg", "c/0.jpg", "c/1.jpg"});
  const SharedImages sorted = open_image_data(root, {DataUse::kEvaluation}).test;
  EXPECT_THAT(labels_of(*limit_images(sorted, 3)), ElementsAre(0, 1, 2));
  EXPECT_EQ(limit_images(sorted, 7)->size(), 6);
  EXPECT_THAT(names_of(*limit_images(open_image_data("").test, 3)), ElementsAre("0", "1", "2"));
}

TEST(Cifar, ReadsBothEditions) {
  const ImageSplits ten = open_image_data(folder_of(
      {}, {{"cifar-10-batches-bin/data_batch_1.bin", cifar_record({3}) + cifar_record({0})},
           {"cifar-10-batches-bin/data_batch_2.bin", cifar_record({5})},
           {"cifar-10-batches-bin/test_batch.bin", cifar_record({9})},
           {"cifar-10-batches-bin/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n"}}));
  EXPECT_EQ(ten.shape, (ImageShape{3, 32, 32}));
  EXPECT_EQ(ten.class_names.size(), 10U);
  EXPECT_THAT(labels_of(*ten.train), ElementsAre(3, 0, 5));
  std::vector<uint8_t> pixels = pixels_of(*ten.train, 2);
  pixels.resize(9);
  EXPECT_THAT(pixels, ElementsAre(1, 2, 3, 9, 2, 3, 1, 2, 3));

  const ImageSplits hundred = open_image_data(
      folder_of({}, {{"train.bin", cifar_record({4, 72})}, {"test.bin", cifar_record({19, 85})}}));
  EXPECT_EQ(hundred.classes, 100);
  EXPECT_THAT(labels_of(*hundred.test), ElementsAre(85));
  EXPECT_EQ(pixels_of(*hundred.test, 0), pixels_of(*ten.test, 0));
}

TEST(Cifar, NamesTheFileAndTheCause) {
  const std::string good = cifar_record({1});
  const auto refusal = [&](Files files) {
    files.merge(Files{{"data_batch_1.bin", good}, {"test_batch.bin", good}});
    return refusal_of(folder_of({}, files));
  };
  EXPECT_THAT(refusal({{"test_batch.bin", good + "x"}}), HasSubstr("test_batch.bin: is truncated"));
  EXPECT_THAT(refusal({{"data_batch_2.bin", good + cifar_record({10})}}),
              HasSubstr("data_batch_2.bin: record 1 has the label 10"));
  EXPECT_THAT(refusal({{"data_batch_3.bin", good}}), HasSubstr("data_batch_2.bin: is missing"));
  EXPECT_THAT(refusal_of(folder_of({}, {{"cifar-10-batches-py/data_batch_1", "x"}})),
              HasSubstr("Download the binary version"));
}

}  // namespace
}  // namespace coppice::data
