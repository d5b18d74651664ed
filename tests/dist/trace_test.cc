#include <nlohmann/json.hpp>

#include "base/file.h"
#include "dist/collectives/custom_collective.h"
#include "dist/ddp/data_parallel.h"
#include "dist/diagnostics/clock_offset.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/diagnostics/job_trace.h"
#include "tensor/trace.h"
#include "tests/dist/heads.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using namespace std::chrono_literals;
using nlohmann::json;

Span span(Activity activity, int64_t begin, int64_t end, const char* name = "", int64_t bytes = 0) {
  return {{"track", activity, name, bytes}, begin, end};
}

TEST(TraceSummary, MatchesATimelineWorkedOutByHand) {
  const RankSummary summary = summarize({
      span(Activity::kStep, 0, 100),
      span(Activity::kTransfer, 10, 20, "", 1000),  // In the step that is left out.
      span(Activity::kStep, 100, 200), span(Activity::kPhase, 100, 130, "forward"),
      span(Activity::kPhase, 130, 190, "backward"), span(Activity::kCollective, 140, 185),
      span(Activity::kAgreeing, 140, 145), span(Activity::kTransfer, 145, 185, "", 64),
      span(Activity::kWaiting, 175, 186),
      span(Activity::kTransfer, 210, 220, "", 1000),  // Between steps.
  });
  EXPECT_EQ(summary.steps, 1);
  EXPECT_EQ(summary.total, 100);
  EXPECT_EQ(summary.waiting, 11);
  EXPECT_EQ(summary.communicating, 40);
  EXPECT_EQ(summary.hidden, 30);
  EXPECT_EQ(summary.bytes_sent, 64);
  const TraceSummary job{{summary, {.total = 100, .waiting = 2, .communicating = 10}}};
  EXPECT_EQ(job.slowest_rank(), 1);
  EXPECT_DOUBLE_EQ(job.hidden_share(), 0.6);
}

TEST(ClockOffset, IsZeroOnOneClockAndOtherwiseTheMiddleOfTheBounds) {
  EXPECT_EQ(clock_offset({{{10, 30}, {25, 40}}}), 0);
  // The reference is 1,000 ahead. The rounds give [995, 1030] and [960, 1005].
  EXPECT_EQ(clock_offset({{{10, 30}, {1025, 1040}}, {{100, 130}, {1090, 1105}}}), 1000);
}

TEST(JobTrace, HoldsEveryRanksRingStepsOnOneClock) {
  const std::string path = fresh_folder() + "/trace.json";
  const std::string label = "a \"quoted\"\n\\label";
  run_ranks(3, [&](ProcessGroup& group) {
    JobTrace trace(group);
    trace.begin_step();
    group.start_all_reduce(Tensor::zeros(group.runtime(), {30'000})).wait();
    start_collective(group, label, {}, [](const CollectiveContext&) {}).wait();
    trace.end_step();
    for (const RankSummary& rank : trace.finish(path).ranks) {
      EXPECT_EQ(rank.bytes_sent, 2 * 2 * 120'000 / 3);  // 2 (N - 1) / N of the tensor.
    }
  });
  std::map<std::string, std::vector<json>> events;
  for (const json file = json::parse(read_file(path, 1 << 20));
       const json& event : file["traceEvents"]) {
    events[event["name"]].push_back(event);
  }
  EXPECT_EQ(events["to 0, from 1"].size(), 4);
  EXPECT_EQ(events["Binary"].size(), 3 * 2);
  ASSERT_EQ(events[label].size(), 3);
  // No rank gets through a collective before all have begun it.
  for (const json& first : events[label]) {
    for (const json& second : events[label]) {
      EXPECT_LE(first["ts"], second["ts"].get<double>() + second["dur"].get<double>());
    }
  }
}

// The first bucket's hook holds backward up until its sum is over, so that sum is hidden.
TEST(JobTrace, ShowsEachBackwardOnceAndWhatItHides) {
  for (const bool marks_phases : {false, true}) {
    const std::string path = fresh_folder() + "/trace.json";
    run_ranks(2, [&](ProcessGroup& group) {
      const auto slow_hook = [](ProcessGroup& ranks, const Tensor& gradients, int bucket) {
        FinishSum finish = all_reduce_hook(ranks, gradients, bucket);
        if (bucket == 0) ranks.runtime().stream(StreamRole::kCommunication).synchronize();
        return finish;
      };
      Heads model(group.runtime());
      DataParallel ddp(model, group, {.bucket_bytes = 1, .hook = slow_hook});
      JobTrace trace(group);
      for (int step = 0; step < 3; ++step) {
        trace.begin_step();
        if (marks_phases) note_phase(group.runtime(), Phase::kBackward);
        ddp.backward(line(model.a, 1) + line(model.b, 2) + line(model.c, 3));
        if (marks_phases) note_phase(group.runtime(), Phase::kUpdate);
        trace.end_step();
      }
      const TraceSummary summary = trace.finish(path);
      EXPECT_EQ(summary.ranks.at(1).steps, 2);
      EXPECT_GT(summary.hidden_share(), 0);
    });
    const auto is_backward = [](const json& event) { return event["name"] == "backward"; };
    const json file = json::parse(read_file(path, 1 << 20));
    EXPECT_EQ(std::count_if(file["traceEvents"].begin(), file["traceEvents"].end(), is_backward),
              6);
  }
}

TEST(LinkSpeed, ReadsARateALatencyOrBoth) {
  EXPECT_EQ(LinkSpeed::parse("1gbit,200us", "").bits_per_second, 1e9);
  EXPECT_EQ(LinkSpeed::parse("1gbit,200us", "").latency, 200us);
  EXPECT_EQ(LinkSpeed::parse("0.5 ms, 100Mbit", "").bits_per_second, 1e8);
  EXPECT_EQ(LinkSpeed::parse("2ms", "").bits_per_second, 0);
  for (const char* bad : {"", "fast", "1000", "gbit", "-1gbit", "0gbit", "infgbit", "nanus", "11s",
                          "1gbit,2gbit", "1gbit,"}) {
    EXPECT_THAT(input_error_of([&] { LinkSpeed::parse(bad, "--link"); }), HasSubstr("--link: "))
        << bad;
  }
}

// A lower bound holds on any machine, however busy.
TEST(SlowedLink, TakesAtLeastItsLatencyAndItsBytes) {
  const auto body = [](ProcessGroup& group) {
    const Tensor tensor = Tensor::full(group.runtime(), {25'000}, 1);
    const auto began = std::chrono::steady_clock::now();
    group.all_reduce(tensor);
    // The agreement and two steps, and 100,000 bytes.
    EXPECT_GE(std::chrono::steady_clock::now() - began, 3 * 20ms + 100ms);
    EXPECT_EQ(tensor.to_vector<float>(), std::vector<float>(25'000, 2));
  };
  run_ranks(2, body, {.link = LinkSpeed::parse("8mbit,20ms", "")});
}

}  // namespace
}  // namespace coppice::dist
