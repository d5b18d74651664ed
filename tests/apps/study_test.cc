// What is there to study data parallelism with: traces, the slowed link, the tree and the lessons.

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "tests/apps/tree.h"

namespace coppice::test {
namespace {

using nlohmann::json;
using ::testing::IsSupersetOf;

class Study : public ProgramTest {};

constexpr char kJob[] =
    "train --model lenet300 --epochs 1 --train-limit 256 --eval-limit 32 --batch-size 32 ";

TEST_F(Study, ATraceShowsEveryRankAndChangesNoBit) {
  succeed(kJob + std::string("--out plain"));
  for (const std::string mode : {"", "--capture", "--link=10gbit,50us"}) {
    const std::string out = "traced" + mode;
    const std::string output =
        succeed(fmt::format("{}{} --trace --trace-steps 5 --out {}", kJob, mode, out));
    EXPECT_EQ(checksums(out), checksums("plain"));
    // Two ranks each send the 266,610 gradients once.
    EXPECT_THAT(output, AllOf(HasSubstr("Traced 5 steps"), HasSubstr("sends 1.0 MiB"),
                              HasSubstr("hidden behind backward"), HasSubstr("slowest rank")));
    std::array<std::set<std::string>, 2> seen;
    for (const json file = json::parse(content(out + "/trace.json"));
         const json& event : file["traceEvents"]) {
      seen.at(event["pid"]).insert({event["name"], event.value("cat", "")});
    }
    for (const std::set<std::string>& names : seen) {
      EXPECT_THAT(names, IsSupersetOf({"step 4", "backward", "Matmul", "bucket", "transfer", "wait",
                                       "loader", "memory: activations"}));
    }
  }
}

TEST_F(Study, AShortRunAndABenchmarkWriteTheirTracesToo) {
  EXPECT_THAT(succeed(kJob + std::string("--trace --out run")), HasSubstr("Traced 8 steps"));
  succeed("bench step --model lenet300 --steps 2 --trace --json > result");
  EXPECT_GT(json::parse(content("result"))["images_per_second"], 0);
  EXPECT_GT(json::parse(content("trace.json"))["traceEvents"].size(), 10);
}

TEST_F(Study, BenchAllreduceTimesEachSizeAndNamesBadFlags) {
  const json result =
      json::parse(succeed("bench allreduce --ranks 3 --link 2ms --sizes 0 40000 --json"));
  EXPECT_EQ(result["bytes"], json({0, 40000}));
  EXPECT_GE(result["seconds"][1], 5 * 0.002);  // The agreement, and 2 (N - 1) steps.
  for (const std::string flag : {"--link", "--sizes"}) {
    const Outcome outcome = run("bench allreduce " + flag + " 7");
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, HasSubstr(flag + ": "));
  }
}

TEST_F(TreeExample, MatchesPyTorchOnOneToFourRanks) {
  for (int ranks = 1; ranks <= 4; ++ranks) expect_pytorchs_result(fmt::format("--ranks {}", ranks));
}

TEST_F(TreeExample, LearnsAndKeepsNoMemoryFromADeepTree) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer holds freed memory back";
#endif
  const std::string output = succeed("--trees 1600 --depth 100000");
  const std::string first = output.substr(output.find("trees 160 "));
  const std::string last = output.substr(output.find("trees 1600 "));
  EXPECT_LT(number_after(last, "loss "), number_after(first, "loss "));
  EXPECT_LT(number_after(last, "MiB "), number_after(first, "MiB ") + 8) << output;
}

class Lesson : public ProgramTest {
 protected:
  Lesson() : ProgramTest("apps/lessons/" + name()) {}
  static std::string name() {
    return ::testing::UnitTest::GetInstance()->current_test_info()->name();
  }

  // The rows that it prints, without their heading. Its messages go to the file `errors`.
  std::vector<std::vector<std::string>> table() const {
    EXPECT_LT(occurrences(read_file("apps/lessons/" + name() + ".cc", 1 << 20), "\n"), 150);
    std::vector<std::vector<std::string>> rows;
    for (const std::string& line : split(succeed("2> errors"), '\n')) {
      if (!line.empty()) rows.push_back(split(line, ','));
    }
    rows.erase(rows.begin());
    return rows;
  }
};

TEST_F(Lesson, ring) {
  const auto rows = table();
  ASSERT_EQ(rows.size(), 7 * 16);
  for (const auto& row : rows) {
    if (row[0] == "6" || (row[0] == "3" && row[1] == row[2])) {
      EXPECT_EQ(row[3], "1111");
    }
  }
}

TEST_F(Lesson, naive) {
  const std::vector<std::string> last = table().back();
  EXPECT_GT(std::stod(last[1]), 1e-2);
  EXPECT_GT(std::stod(last[2]), 1e-4);
  EXPECT_LT(std::stod(last[3]), 1e-6);
}

TEST_F(Lesson, buckets) {
  const auto rows = table();
  ASSERT_EQ(rows.size(), 7);
  // Backward takes 48 ms, and its 2,113,536 bytes 33.8. Eight buckets leave only the last exposed.
  EXPECT_NEAR(std::stod(rows[0][2]), 48 + 0.9 + 33.82, 0.01);
  EXPECT_NEAR(std::stod(rows[3][1]), 48 + 8 * 0.9 + 33.82, 0.01);
  EXPECT_NEAR(std::stod(rows[3][2]), 48 + 0.9 + 33.82 / 8, 0.01);
}

TEST_F(Lesson, deadlock) {
  std::map<std::string, std::string> endings;
  for (const auto& row : table()) {
    if (row[1] == "0") endings[row[0]] = row[2];
  }
  EXPECT_THAT(endings["order of arrival"], HasSubstr("the ranks disagree"));
  EXPECT_THAT(endings["uneven steps"], HasSubstr("rank 0 waited 2 s for rank 1"));
  EXPECT_THAT(endings["all send first"], HasSubstr("waited 2 s"));
  EXPECT_EQ(endings["fixed order"], "\"done\"");
  EXPECT_EQ(endings["agreed steps"], "\"done\"");
  EXPECT_EQ(endings["paired calls"], "\"done\"");
}

TEST_F(Lesson, sharding) {
  const auto rows = table();
  ASSERT_EQ(rows.size(), 4);
  for (const auto& row : rows) {
    EXPECT_EQ(std::stoi(row[1]) * std::stoi(row[0]), 8 * 256 * 256 * 4);
    EXPECT_NEAR(std::stod(row[4]), std::stod(rows[0][4]), 1e-4);
  }
}

TEST_F(Lesson, teardown) {
  const auto rows = table();
  EXPECT_EQ(rows.front()[1], "3");  // Two workers, and the communication stream.
  EXPECT_THAT(rows.back(), ElementsAre("runtime", "0", "0", "0", "0"));
  EXPECT_THAT(content("errors"),
              AllOf(HasSubstr("after its ProcessGroup closed"), HasSubstr("still alive"),
                    HasSubstr("after its Runtime closed")));
}

TEST_F(Lesson, zero) {
  const auto rows = table();
  ASSERT_EQ(rows.size(), 4);
  for (const auto& row : rows) {
    EXPECT_EQ(std::stoi(row[3]) * std::stoi(row[0]), 2 * 8 * 256 * 256 * 4);
    EXPECT_LT(std::stod(row[4]), 1e-5);  // A step moves a weight by 1e-3.
  }
}

TEST_F(Lesson, compression) {
  const std::vector<std::string> last = table().back();
  EXPECT_LT(std::stod(last[3]), 2 * std::stod(last[1]));
  EXPECT_GT(std::stod(last[2]), 10 * std::stod(last[1]));
}

TEST_F(Lesson, tensor) {
  const auto rows = table();
  ASSERT_EQ(rows.size(), 4);
  for (const auto& row : rows) {
    EXPECT_EQ(std::stoi(row[1]), 4 * (2 * 64 * 256 / std::stoi(row[0]) + 64));
    EXPECT_LT(std::stod(row[2]), 1e-5);
  }
}

TEST_F(Lesson, pipeline) {
  std::map<std::string, int> ends;
  for (const auto& row : table()) ends[row[0]] = std::max(ends[row[0]], std::stoi(row[5]));
  EXPECT_EQ(ends, (std::map<std::string, int>{{"1F1B", 3 * (6 + 3)}, {"GPipe", 3 * (6 + 3)}}));
}

}  // namespace
}  // namespace coppice::test
