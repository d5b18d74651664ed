// `bench step`: its masks, its counts of work, and the trainer's bytes on the wire.

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "tests/support/program.h"

namespace coppice::test {
namespace {

using nlohmann::json;

class Bench : public ProgramTest {
 protected:
  json step(const std::string& flags) const {
    succeed("bench step --batch-size 2 --warmup 0 --steps 2 --json " + flags + " > result");
    return json::parse(content("result"));
  }

  // By rank 0, in the last step.
  int64_t bytes_sent() const {
    int64_t bytes = 0;
    for (const json file = json::parse(content("trace.json"));
         const json& event : file["traceEvents"]) {
      if (event["pid"] != 0) continue;
      if (event.value("cat", "") == "step") bytes = 0;
      if (event.value("cat", "") == "transfer") {
        bytes += event.value("/args/bytes"_json_pointer, int64_t{0});
      }
    }
    return bytes;
  }
};

TEST_F(Bench, CountsTheProductsOfTrainingAndOfEvaluation) {
  constexpr int kFirst = 3 * 4 * 4 * 300;
  constexpr int kOthers = 300 * 100 + 100 * 10;
  const json training = step("--model lenet300 --image-size 4");
  EXPECT_EQ(training["dense_flops"], 2 * 2 * (2 * kFirst + 3 * kOthers));
  EXPECT_EQ(training["remaining_flops"], training["dense_flops"]);
  EXPECT_EQ(training["unprunable_values"], 300 + 100 + 10);
  EXPECT_EQ(step("--model lenet300 --image-size 4 --forward-only")["dense_flops"],
            2 * 2 * (kFirst + kOthers));
  const Outcome outcome = run("bench step --forward-only --capture");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.output, HasSubstr("Leave out --capture"));
}

TEST_F(Bench, ThePeakMemoryIsItsOwnAndNotThatOfWhateverStartedIt) {
  const int64_t alone = step("--model lenet300")["peak_resident_bytes"];
  const int64_t ballast = alone + (64 << 20);
  shell(fmt::format(
      "ballast=$(head -c {} /dev/zero | tr '\\0' x); exec \"$COPPICE\" bench step --model lenet300 "
      "--batch-size 2 --warmup 0 --steps 2 --json >result",
      ballast));
  EXPECT_LT(json::parse(content("result"))["peak_resident_bytes"], ballast);
}

TEST_F(Bench, LeavesTheFlopsThatARealRunLeaves) {
  // Those of resnet20, pruned on the full Fashion-MNIST as in docs/benchmarks.md.
  for (const auto& [sparsity, share] : {std::pair{0.9, 0.209}, {0.95, 0.117}}) {
    const json report = step(fmt::format("--ranks 1 --sparsity {}", sparsity));
    EXPECT_NEAR(report["sparsity"].get<double>(), sparsity, 1e-5);
    EXPECT_NEAR(report["remaining_flops"].get<double>() / report["dense_flops"].get<double>(),
                share, 0.1 * share);
  }
}

TEST_F(Bench, TakesTheMasksAndChannelsOfALevel) {
  succeed("prune --levels 1 --rate 0.9 --epochs 1 --train-limit 8 --eval-limit 2 --out run");
  for (const char* flag : {"--weights run/levels/01/model", "--masks run/levels/01/masks"}) {
    const json report = step(fmt::format("{}.safetensors", flag));
    EXPECT_EQ(report["remaining_weights"].dump(), levels("run").at(1).at("remaining_weights"));
  }
}

TEST_F(Bench, RanksSendOnlyTheLiveGradients) {
  for (const std::string mode : {"", "--capture", "--shards 4"}) {
    const json report = step("--model lenet300 --ranks 2 --sparsity 0.9 --trace " + mode);
    constexpr int kVotes = 7;
    const int64_t values =
        report["remaining_weights"].get<int64_t>() + report["unprunable_values"].get<int64_t>();
    EXPECT_EQ(bytes_sent(), 4 * (values + kVotes)) << mode;
  }
}

TEST_F(Bench, EveryImageNetResNetHasAThousandClasses) {
  // torchvision's 21,797,672 parameters, less 17,024 in the norms and the head's 1,000 biases.
  EXPECT_THAT(succeed("bench step --model resnet34 --batch-size 2 --steps 1 --warmup 0 --json"),
              HasSubstr("\"weights\":21779648,"));
}

}  // namespace
}  // namespace coppice::test
