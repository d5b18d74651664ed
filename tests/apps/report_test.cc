// What the report makes of run folders, which are written here by hand.

#include <cmath>
#include <filesystem>
#include <map>

#include "apps/report/report.h"
#include "apps/report/run_record.h"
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
  std::vector<std::string> after_cut = {};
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
        "level,sparsity,remaining_weights,train_loss,eval_loss,top1,top5,seconds,weights_sha256";
    levels += run.after_cut.empty() ? "\n" : ",top1_after_cut\n";
    std::string metrics;
    for (int level = 0; level < std::ssize(run.top1); ++level) {
      const int left = 64 >> level;
      levels += fmt::format("{},{},{},{},{},{},1,2,{}{}", level, 1 - left / 64.0, left, run.loss,
                            run.loss, run.top1[level], run.bits, level);
      levels += run.after_cut.empty() ? "\n" : ',' + run.after_cut[level] + '\n';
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

  std::string report(const std::vector<std::string>& names, const std::string& renames = "") const {
    std::vector<std::string> folders;
    for (const std::string& name : names) folders.push_back(path(name));
    return write_report(folders, path("page.html"), 0.5, renames);
  }

  std::string curves(const std::vector<std::string>& names) const {
    report(names);
    return content("page/accuracy.csv");
  }

  // Of levels with all, a half and a quarter of the FLOPs, each of 10 epochs of 5 steps.
  std::vector<double> costs(const std::string& name, Texts options) const {
    options.merge(Texts{{"epochs", "10"}, {"batch-size", "100"}, {"when", "end"}});
    add(name, {.options = options, .top1 = {0.9, 0.8, 0.7}});
    RunRecord run = read_run(path(name));
    for (double& cost : run.costs) cost /= run.epoch_samples;
    return run.costs;
  }

  // That of the curve's line in the legend, which is the last before its name.
  std::string colour(const std::string& plot, const std::string& name) const {
    const std::string svg = content("page/" + plot + ".svg");
    return svg.substr(svg.rfind("1.8\" stroke=", svg.find('>' + name)) + 13, 7);
  }

 private:
  std::string folder_ = fresh_folder();
};

constexpr const char* kTwoRuns = ",2,";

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
  EXPECT_THAT(curves({"backup", "a", "b"}),
              AllOf(HasSubstr(",75.0000,60.0000,90.0000,2,21.2132\n"),
                    HasSubstr(",60.0000,40.0000,80.0000,2,28.2843\n")));
  EXPECT_THAT(content("page.html"), HasSubstr("/backup is left out"));
}

TEST_F(Report, OneSeedFromTwoParentsIsTwoRuns) {
  add("a", {.options = {{"branch", "/one/levels/00"}}});
  add("b", {.options = {{"branch", "/two/levels/00"}}, .bits = "def"});
  EXPECT_THAT(curves({"a", "b"}), HasSubstr(",100.0000,90.0000,90.0000,90.0000,2,"));
}

TEST_F(Report, ALateBranchShowsOnlyItsOwnLevels) {
  add("parent", {.top1 = {0.9, 0.9, 0.9}});
  add("lamp", {.options = {{"criterion", "lamp"}, {"branch", path("parent/levels/02")}},
               .top1 = {0.9, 0.9, 0.9, 0.5}});
  EXPECT_THAT(report({"lamp"}), HasSubstr("lamp, rewound, after level 2: no pruned level"));
  EXPECT_EQ(content("page/accuracy.csv"),
            "curve,remaining_weights_percent,top1_percent,least,most,runs,deviation\n"
            "\"lamp, rewound, after level 2\",12.5000,50.0000,50.0000,50.0000,1,\n");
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

auto costs_are(const std::vector<double>& costs) {
  return ::testing::Pointwise(::testing::NanSensitiveDoubleNear(1e-9), costs);
}

TEST_F(Report, ALevelCostsAllTheTrainingThatItNeeded) {
  EXPECT_THAT(costs("tuned", {{"between", "finetune"}}), costs_are({10, 15, 17.5}));
  EXPECT_THAT(costs("rewound", {{"between", "rewind"}, {"rewind-step", "10"}}),
              costs_are({10, 14, 16}));
  EXPECT_THAT(costs("init", {{"when", "init"}}), costs_are({10, 5, 2.5}));
  // One step in 5 has a dense weight gradient, for 6 epochs: 0.4 of an epoch for a whole model.
  EXPECT_THAT(
      costs("rigl",
            {{"when", "init"}, {"regrow", "rigl"}, {"regrow-every", "5"}, {"regrow-until", "0.6"}}),
      costs_are({10, 5.2, 2.8}));
  EXPECT_THAT(costs("taught", {{"when", "init"}, {"distill", "true"}}),
              costs_are({10, 15 + 10 / 3.0, 12.5 + 10 / 3.0}));
  // Dense for 2 epochs and until the first pruning after 4, with 1/8 to go until 6, and then done.
  const Texts gradual = {{"when", "gradual"},
                         {"gradual-from", "0.2"},
                         {"gradual-until", "0.6"},
                         {"gradual-prunings", "2"}};
  EXPECT_THAT(costs("gradual", gradual),
              costs_are({10, 4 + 2 * (0.5 + 0.5 / 8) + 2, 4 + 2 * (0.25 + 0.75 / 8) + 1}));
  EXPECT_THAT(costs("control", {{"masks-of", "ticket"}}), costs_are({10, NAN, NAN}));
}

TEST_F(Report, ABranchTakesTheCostOfItsFirstLevelsFromItsParent) {
  costs("parent", {});
  const std::string level = path("parent/levels/00");
  EXPECT_THAT(costs("shot", {{"branch", level}, {"epochs", "0"}}), costs_are({10, 10, 10}));
  std::filesystem::remove_all(path("parent"));
  EXPECT_THAT(read_run(path("shot")).costs, costs_are({NAN, NAN, NAN}));
  EXPECT_THAT(costs("init", {{"branch", level}, {"when", "init"}}), costs_are({NAN, 5, 2.5}));
}

TEST_F(Report, LevelsWithNoTrainingShowTheirScoreAfterTheCut) {
  add("a", {.options = {{"epochs", "0"}}, .loss = "nan", .after_cut = {"", "0.25"}});
  std::filesystem::remove(path("a/metrics.jsonl"));
  report({"a"});
  EXPECT_THAT(content("page.html"),
              AllOf(HasSubstr("<th>After cut</th>"), HasSubstr("<td>25.00%</td><td>80.00%</td>"),
                    HasSubstr("of one seed, on 100 test images"), Not(HasSubstr("<th>Speed"))));
}

TEST_F(Report, AMethodKeepsItsColourInEveryPlotAndReport) {
  for (const char* name : {"gradual", "rigl", "mine"}) add(name, {.options = {{"name", name}}});
  std::map<std::string, std::string> alone;
  for (const char* name : {"rigl", "mine"}) {
    report({name});
    alone[name] = colour("accuracy", name);
  }
  EXPECT_EQ(alone["rigl"], "#009e73");
  report({"gradual", "mine", "rigl"}, "rigl=RigL");
  for (const char* plot : {"accuracy", "accuracy-flops", "density", "time"}) {
    EXPECT_EQ(colour(plot, "RigL"), alone["rigl"]) << plot;
    EXPECT_EQ(colour(plot, "mine"), alone["mine"]) << plot;
  }
}

TEST_F(Report, CurvesAreRenamedByMethodOrFolderAndStayText) {
  add("a", {.options = {{"name", "rigl"}}});
  add("b", {.options = {{"lr", "9"}}});
  EXPECT_THAT(report({"a", "b"}, "rigl=RigL, <b>," + path("b") + "=Ours"),
              AllOf(HasSubstr("RigL, <b>: no pruned"), HasSubstr("\nOurs: no pruned")));
  EXPECT_THAT(content("page.html"), Not(HasSubstr(", <b>")));
  EXPECT_THAT(input_error_of([&] { report({"a"}, "rigel=R"); }), HasSubstr("rigel: no run"));
  EXPECT_THAT(input_error_of([&] { report({"a"}, "RigL"); }), HasSubstr("OLD=NEW"));
}

TEST_F(Report, ACollapsedMethodDoesNotHideTheOthers) {
  add("a", {.top1 = {0.9, 0.89}});
  add("b", {.options = {{"lr", "9"}}, .top1 = {0.9, 0.1}});
  report({"a", "b"});
  EXPECT_THAT(content("page/accuracy.svg"), HasSubstr(">20</text>"));
  EXPECT_THAT(content("page/accuracy-top.svg"),
              AllOf(HasSubstr(">88.5</text>"), Not(HasSubstr(">20</text>"))));
  report({"a"});
  EXPECT_FALSE(is_there(path("page/accuracy-top.csv")));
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
