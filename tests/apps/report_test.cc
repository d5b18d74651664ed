// What the report makes of run folders, which are written here by hand.

#include <filesystem>
#include <map>

#include "apps/report/report.h"
#include "apps/run/json.h"
#include "base/file.h"
#include "base/text.h"
#include "tests/support/support.h"

// Allocations measure the work done, with no clock.
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
thread_local int64_t allocations = 0;

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace coppice::app {
namespace {

using namespace test;
using ::testing::Not;

using Texts = std::map<std::string, std::string>;

// Each level halves the weights.
struct FakeRun {
  Texts options = {};
  Texts data = {};
  Texts inputs = {};
  std::vector<double> top1 = {0.9, 0.8};
  std::string loss = "0.5";
  std::string json_loss = "0.5";
  std::string bits = "abc";
};

JsonObject object_of(Texts texts, Texts defaults) {
  texts.merge(defaults);
  JsonObject object;
  for (const auto& [name, value] : texts) object.set(name, value);
  return object;
}

class Report : public ::testing::Test {
 protected:
  std::string path(const std::string& name) const { return folder_ + '/' + name; }
  std::string content(const std::string& name) const { return read_file(path(name), 1 << 24); }

  void add(const std::string& name, const FakeRun& run) const {
    std::string levels =
        "level,sparsity,remaining_weights,train_loss,eval_loss,top1,top5,seconds,weights_sha256\n";
    std::string metrics;
    for (int level = 0; level < std::ssize(run.top1); ++level) {
      const int left = 64 >> level;
      levels += fmt::format("{},{},{},{},{},{},1,2,{}{}\n", level, 1 - left / 64.0, left, run.loss,
                            run.loss, run.top1[level], run.bits, level);
      metrics += fmt::format(
          "{{\"kind\":\"epoch\",\"epoch\":0,\"top1\":0.5,\"level\":{},\"train_loss\":{}}}\n", level,
          run.json_loss);
      const std::string home = path(fmt::format("{}/levels/0{}", name, level));
      std::filesystem::create_directories(home);
      append_to_file(home + "/layers.csv",
                     fmt::format("layer,weights,remaining_weights,uses\nfc,64,{},1\n", left));
    }
    JsonObject manifest;
    manifest.set("format", int64_t{1})
        .set("data", object_of(run.data, {{"train_images", "500"}, {"test_images", "100"}}))
        .set("inputs", object_of(run.inputs, {}))
        .set("options", object_of(run.options, {{"seed", "1"}, {"criterion", "magnitude"}}));
    append_to_file(path(name + "/manifest.json"), manifest.one_line());
    append_to_file(path(name + "/levels.csv"), levels);
    append_to_file(path(name + "/metrics.jsonl"), metrics);
  }

  std::string report(const std::vector<std::string>& names) const {
    std::vector<std::string> folders;
    for (const std::string& name : names) folders.push_back(path(name));
    return write_report(folders, path("page.html"), 0.5);
  }

  std::string curves(const std::vector<std::string>& names) const {
    report(names);
    return content("page/accuracy.csv");
  }

 private:
  std::string folder_ = fresh_folder();
};

constexpr const char* kTwoRuns = ",2\n";

TEST_F(Report, RunsScoredOnOtherImagesAreNotAveraged) {
  add("a", {.data = {{"checksum", "my-shapes-1"}}});
  add("same", {.options = {{"seed", "2"}}, .data = {{"checksum", "my-shapes-1"}}});
  add("fewer", {.options = {{"seed", "2"}, {"eval-limit", "10"}},
                .data = {{"checksum", "my-shapes-1"}, {"test_images", "10"}}});
  add("other", {.options = {{"seed", "2"}}, .data = {{"checksum", "my-shapes-2"}}});
  EXPECT_THAT(curves({"a", "same"}), HasSubstr(kTwoRuns));
  EXPECT_THAT(curves({"a", "fewer"}), AllOf(Not(HasSubstr(kTwoRuns)), HasSubstr("images 10\"")));
  EXPECT_THAT(curves({"a", "other"}), AllOf(Not(HasSubstr(kTwoRuns)), HasSubstr("my-shapes-2\"")));
}

TEST_F(Report, FoldersThatVersion1KnewByNamesAloneAreToldApartByPlace) {
  const Texts data = {{"checksum", "names"}, {"description", "class folders in ."}};
  add("a", {.options = {{"data", "/bright"}}, .data = data});
  add("b", {.options = {{"data", "/dim"}, {"seed", "2"}}, .data = data});
  EXPECT_THAT(curves({"a", "b"}), AllOf(Not(HasSubstr(kTwoRuns)), HasSubstr("in /dim")));
}

TEST_F(Report, FirstWeightsAreToldApartByTheirContents) {
  const auto from = [&](const char* seed, const char* file, char digit) {
    add(seed, {.options = {{"seed", seed}, {"weights", file}},
               .inputs = {{"weights", std::string(64, digit)}}});
  };
  from("1", "/here/w", 'a');
  from("2", "/moved/w", 'a');
  from("3", "/here/w", 'b');
  EXPECT_THAT(curves({"1", "2"}), HasSubstr(kTwoRuns));
  EXPECT_THAT(curves({"1", "3"}), HasSubstr("weights w bbbbbbbb\",100.0000,"));
}

TEST_F(Report, ACopyOfARunIsNoSecondSeed) {
  add("backup", {.top1 = {0.9}});
  add("a", {});
  add("b", {.options = {{"seed", "2"}}, .top1 = {0.6, 0.4}});
  EXPECT_THAT(curves({"backup", "a", "b"}), AllOf(HasSubstr(",75.0000,60.0000,90.0000,2\n"),
                                                  HasSubstr(",60.0000,40.0000,80.0000,2\n")));
  EXPECT_THAT(content("page.html"), HasSubstr("/backup is left out"));
}

TEST_F(Report, OneSeedFromTwoParentsIsTwoRuns) {
  add("a", {.options = {{"branch", "/one/levels/00"}}});
  add("b", {.options = {{"branch", "/two/levels/00"}}, .bits = "def"});
  EXPECT_THAT(curves({"a", "b"}), HasSubstr(",100.0000,90.0000,90.0000,90.0000,2\n"));
}

TEST_F(Report, ALateBranchShowsOnlyItsOwnLevels) {
  add("parent", {.top1 = {0.9, 0.9, 0.9}});
  add("lamp", {.options = {{"criterion", "lamp"}, {"branch", path("parent/levels/02")}},
               .top1 = {0.9, 0.9, 0.9, 0.5}});
  EXPECT_THAT(report({"lamp"}), HasSubstr("lamp, rewound, after level 2: no pruned level"));
  EXPECT_EQ(content("page/accuracy.csv"),
            "curve,remaining_weights_percent,top1_percent,least,most,runs\n"
            "\"lamp, rewound, after level 2\",12.5000,50.0000,50.0000,50.0000,1\n");
  for (const char* file : {"page/density.csv", "page/flops.csv", "page.html"}) {
    EXPECT_THAT(content(file), Not(HasSubstr("25.00"))) << file;
  }
}

TEST_F(Report, BranchesOfDifferentMethodsAreNotAveraged) {
  add("p", {});
  add("q", {.options = {{"criterion", "random"}}, .bits = "def"});
  add("a", {.options = {{"branch", path("p/levels/01")}}, .top1 = {0.9, 0.8, 0.7}});
  add("b", {.options = {{"branch", path("q/levels/01/")}}, .top1 = {0.9, 0.8, 0.1}, .bits = "def"});
  EXPECT_THAT(curves({"a", "b"}), HasSubstr("parent's criterion random\",25.0000,10.0000,"));
}

TEST_F(Report, ADivergedRunIsReportedWithTheRest) {
  add("sound", {});
  int number = 0;
  for (const char* loss : {"inf", "nan", "-nan"}) {
    const std::string name = fmt::to_string(++number);
    add(name, {.options = {{"lr", "9"}}, .top1 = {0.1}, .loss = loss, .json_loss = "null"});
    EXPECT_THAT(report({"sound", name}), HasSubstr("lr 9: 10.00% top-1"));
    EXPECT_THAT(content("page/training-loss.csv"), Not(HasSubstr("lr 9")));
  }
  add("huge", {.options = {{"lr", "9"}},
               .top1 = {0.1},
               .loss = fmt::format("{:.6f}", 3e38),
               .json_loss = "3e38"});
  for (const std::vector<std::string>& names :
       {std::vector<std::string>{"huge"}, {"sound", "huge"}}) {
    EXPECT_THAT(report(names), HasSubstr("10.00% top-1"));
    EXPECT_THAT(content("page/training-loss.svg"), HasSubstr(">3e+38<"));
  }
}

TEST_F(Report, CopiesAmongTheTestImagesComeBeforeTheFindings) {
  add("clean", {.data = {{"test_copies", "0"}}});
  EXPECT_THAT(report({"clean"}), Not(HasSubstr("copies")));
  add("leaky", {.data = {{"test_copies", "9"}}});
  const std::string sentence = "At least 9 of the 100 test images are copies of training images";
  EXPECT_THAT(report({"leaky"}), ::testing::StartsWith(sentence));
  EXPECT_LT(content("page.html").find(sentence), content("page.html").find("<ul>"));
}

TEST_F(Report, CostsNoMoreForEachRunWhenThereAreMore) {
  const auto work_for = [&](int count) {
    std::vector<std::string> names;
    for (int run = 0; run < count; ++run) {
      Texts options = {{"lr", std::to_string(run)}};
      for (int other = 0; other < 60; ++other) options["option-" + std::to_string(other)] = "1";
      add(names.emplace_back(fmt::format("{}-of-{}", run, count)), {.options = options});
    }
    const int64_t before = allocations;
    report(names);
    return allocations - before;
  };
  EXPECT_LT(work_for(64), 8 * work_for(8));
}

}  // namespace
}  // namespace coppice::app
