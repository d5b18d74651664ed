#include <filesystem>
#include <set>

#include "base/strings.h"
#include "base/text.h"
#include "data/formats/image_data.h"
#include "data/formats/subset.h"
#include "tests/data/formats/samples.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;
using namespace test;
using ::testing::Each;
using ::testing::StartsWith;

std::string folder_of(const std::vector<std::string>& images, const Files& others = {}) {
  return write_files(fresh_folder(), with_photos(images, others));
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

TEST(ClassFolders, TakeBothFormsOfUnicodeForOneClass) {
  const std::string root = folder_of(
      {"train/the\u0301/0.jpg", "train/th\u00e9/0.jpg", "train/vin/0.jpg", "val/th\u00e9/0.jpg"});
  const ImageSplits splits = open_image_data(root);
  EXPECT_THAT(splits.class_names, ElementsAre("the\u0301", "vin"));
  EXPECT_THAT(labels_of(*splits.train), ElementsAre(0, 0, 1));
  EXPECT_THAT(labels_of(*splits.test), ElementsAre(0));
  const ImageSplits listed =
      open_image_data(root, with_classes("vin\nth\u00e9", DataUse::kTraining));
  EXPECT_THAT(labels_of(*listed.train), ElementsAre(1, 1, 0));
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
    files[fmt::format("train/{}/{}.png", i < 250 ? 'a' : 'b', i)] = image_fixture("grey.png");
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
                StartsWith(fmt::format("{}/b/{}", root, i)));
  }
}

TEST(ClassFolders, ASingleFolderIsSplitByClass) {
  std::vector<std::string> images = {"bus/0.jpg", "car/0.jpg", "car/1.jpg"};
  for (int i = 0; i < 20; ++i) images.push_back(fmt::format("train/{}.jpg", i));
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

TEST(ClassFolders, FoldersOfImagesAndAnnotationsAreNoClasses) {
  const std::string pets =
      folder_of({"images/pug_1.jpg", "images/manx_1.jpg", "annotations/trimaps/pug_1.png"},
                {{"annotations/a.json", ""}, {"annotations/b.xml", ""}});
  for (const DataUse use : {DataUse::kTraining, DataUse::kEvaluation, DataUse::kPacking}) {
    EXPECT_THAT(refusal_of(pets, {use}),
                AllOf(StartsWith(pets + "/images: is not a class"),
                      HasSubstr("/annotations/a.json"), HasSubstr("/annotations/b.xml")));
  }
  EXPECT_EQ(open_image_data(pets, with_classes("annotations\nimages")).classes, 2);
  EXPECT_THAT(refusal_of(folder_of({"Images/0.jpg", "extra/0.jpg"}, {{"labels.mat", ""}})),
              HasSubstr("/labels.mat, but"));
  EXPECT_THAT(refusal_of(folder_of({"train/leaf_images/0.jpg", "train/leaf_masks/0.png"})),
              HasSubstr("/train/leaf_masks, but"));
}

TEST(ClassFolders, NotesAndAnnotationsBesideRealClassesDoNoHarm) {
  for (const auto& [first, second] : {std::pair<std::string, std::string>{"cat", "dog"},
                                      {"mask", "no_mask"},
                                      {"face_images", "mask_images"}}) {
    const std::string root =
        folder_of({first + "/0.jpg", second + "/0.jpg"},
                  {{"README.txt", ""}, {"labels.csv", "0.jpg,1"}, {first + "/0.xml", ""}});
    EXPECT_THAT(open_image_data(root, {DataUse::kEvaluation}).class_names,
                ElementsAre(first, second));
  }
  const std::string root = folder_of({"images/0.jpg", "text/0.jpg"}, {{"README.txt", ""}});
  EXPECT_EQ(open_image_data(root, {DataUse::kEvaluation}).classes, 2);
}

TEST(ClassFolders, OneFolderIsNeverTwoSplitsOrTwoClasses) {
  const auto with_link = [](const std::string& link, const std::string& target) {
    std::string root = folder_of({"train/a/0.jpg", "train/a/1.jpg", "train/b/0.jpg"});
    fs::create_directories(fs::path(root + link).parent_path());
    fs::create_directory_symlink(root + target, root + link);
    return root;
  };
  for (const auto& [link, target] : {std::pair<std::string, std::string>{"/val", "/train"},
                                     {"/val/b", "/train/b"},
                                     {"/test/b", "/train/a"},
                                     {"/train/c", "/train/a"}}) {
    const std::string root = with_link(link, target);
    for (const DataUse use : {DataUse::kTraining, DataUse::kEvaluation, DataUse::kPacking}) {
      EXPECT_THAT(
          refusal_of(root, {use}),
          StartsWith(fmt::format("{}{}: is the same folder as {}{}", root, link, root, target)));
    }
  }
  EXPECT_EQ(open_image_data(with_link("/val", "/train"), {.val_fraction = 0.5}).test->size(), 1);
}

const std::vector<std::string> kTwoClasses = {"a/0.jpg", "a/1.jpg", "b/0.jpg", "b/1.jpg"};

TEST(ClassFolders, RunsInsideTheDataAreNoPartOfIt) {
  const ImageSplits clean = open_image_data(folder_of(kTwoClasses));
  for (const std::string out : {"runs/train-1", "out", "results/x/1", "a/run", "."}) {
    Files run;
    for (const char* name : {"manifest.json", "recipe.toml", "levels/00/model", "logs/run.log"}) {
      run[fmt::format("{}/{}", out, name)] = "";
    }
    if (out != ".") run[out + "/my_plot.png"] = image_fixture("colour.png");
    const ImageSplits splits = open_image_data(folder_of(kTwoClasses, run));
    EXPECT_EQ(std::tie(splits.class_names, splits.checksum, splits.version1_checksum),
              std::tie(clean.class_names, clean.checksum, clean.version1_checksum))
        << out;
  }
  const std::string root = folder_of(kTwoClasses, {{"all/experiment.toml", ""},
                                                   {"refused/lock", ""},
                                                   {"report.html", ""},
                                                   {"report/time.svg", ""}});
  fs::create_directories(root + "/runs/reproduce-1");
  fs::create_directory(root + "/new");
  EXPECT_EQ(open_image_data(root, {.out = root + "/new/1"}).checksum, clean.checksum);
  EXPECT_THAT(refusal_of(root), HasSubstr("/new: holds no images"));
}

TEST(ClassFolders, ImagesAreNeverLostToARun) {
  const std::string root = folder_of({"a/more/0.jpg", "a/1.jpg", "runs/0.jpg", "runs/1.jpg"});
  EXPECT_THAT(open_image_data(root).class_names, ElementsAre("a", "runs"));
  for (const char* out : {"/a", "/a/more"}) {
    EXPECT_THAT(refusal_of(root, {.out = root + out}), HasSubstr("holds images of the data"));
  }
  write_files(root, {{"runs/x/experiment.toml", ""}});
  EXPECT_THAT(refusal_of(root), HasSubstr("/runs: holds both images and the run x"));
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
           {"cifar-10-batches-bin/data_batch_3.bin", cifar_record({6})},
           {"cifar-10-batches-bin/data_batch_4.bin", cifar_record({7})},
           {"cifar-10-batches-bin/data_batch_5.bin", cifar_record({8})},
           {"cifar-10-batches-bin/test_batch.bin", cifar_record({9})},
           {"cifar-10-batches-bin/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n"}}));
  EXPECT_EQ(ten.shape, (ImageShape{3, 32, 32}));
  EXPECT_EQ(ten.class_names.size(), 10U);
  EXPECT_THAT(labels_of(*ten.train), ElementsAre(3, 0, 5, 6, 7, 8));
  std::vector<uint8_t> pixels = pixels_of(*ten.train, 2);
  pixels.resize(9);
  EXPECT_THAT(pixels, ElementsAre(1, 2, 3, 9, 2, 3, 1, 2, 3));

  const ImageSplits hundred = open_image_data(
      folder_of({}, {{"train.bin", cifar_record({4, 72})}, {"test.bin", cifar_record({19, 9})}}));
  EXPECT_EQ(hundred.classes, 100);
  EXPECT_THAT(labels_of(*hundred.test), ElementsAre(9));
  EXPECT_EQ(pixels_of(*hundred.test, 0), pixels_of(*ten.test, 0));
}

TEST(Cifar, RefusesASetThatLacksAnyBatch) {
  Files whole = {{"test_batch.bin", cifar_record({0})}};
  for (char i = 1; i <= 5; ++i) whole[fmt::format("data_batch_{}.bin", int{i})] = cifar_record({i});
  for (const auto& [name, content] : whole) {
    Files rest = whole;
    rest.erase(name);
    EXPECT_THAT(refusal_of(folder_of({}, rest)), HasSubstr(name + ": is missing"));
  }
}

TEST(Cifar, NamesTheFileAndTheCause) {
  const std::string good = cifar_record({1});
  const auto refusal = [&](Files files) {
    files.emplace("test_batch.bin", good);
    for (int i = 1; i <= 5; ++i) files.emplace(fmt::format("data_batch_{}.bin", i), good);
    return refusal_of(folder_of({}, files));
  };
  EXPECT_THAT(refusal({{"test_batch.bin", good + "x"}}), HasSubstr("test_batch.bin: is truncated"));
  EXPECT_THAT(refusal({{"data_batch_2.bin", good + cifar_record({10})}}),
              HasSubstr("data_batch_2.bin: record 1 has the label 10"));
}

}  // namespace
}  // namespace coppice::data
