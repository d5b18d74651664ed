#include <random>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/run/checkpoint_format.h"
#include "apps/run/checkpoints.h"
#include "apps/run/rank.h"
#include "base/file.h"
#include "tensor/reference/reference.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

// Written by `tiny_job prune` of tests/faults, when it was stopped in level 1.
std::string stored_checkpoint() {
  return read_file("tests/apps/checkpoint_v1.safetensors", 1 << 20);
}

std::string resealed(std::string bytes, const std::string& from, const std::string& to) {
  bytes.replace(bytes.find(from), from.size(), to);
  app::seal_checkpoint(bytes);
  return bytes;
}

std::string refusal_of(const std::string& bytes) {
  return input_error_of([&] { app::parse_checkpoint("file", bytes); });
}

TEST(Checkpoint, OpensFormatOne) {
  const std::string bytes = stored_checkpoint();
  const app::Checkpoint checkpoint = app::parse_checkpoint("file", bytes);
  EXPECT_THAT(checkpoint.origin.recipe, HasSubstr("optimizer = \"adam\"\n"));
  EXPECT_EQ(checkpoint.origin.rewind_step, 1);
  EXPECT_EQ(checkpoint.state.at.level, 1);
  EXPECT_EQ(checkpoint.state.at.step, 2);
  EXPECT_EQ(checkpoint.state.unlogged.samples, 8);
  ASSERT_EQ(checkpoint.state.levels.size(), 1);
  EXPECT_EQ(checkpoint.state.levels[0].remaining_weights, 434);

  Runtime runtime(reference_device());
  const Tensor steps = Tensor::zeros(runtime, {}, {DType::kInt64});
  checkpoint.restore({{"rewind/1.num_batches_tracked", steps}});
  EXPECT_EQ(steps.item(), 1);
  EXPECT_THAT(input_error_of([&] { checkpoint.restore({{"1.weight", steps}}); }),
              HasSubstr("named 1.weight"));
}

TEST(Checkpoint, AnyFlippedBitOrLostTailIsNoticed) {
  const std::string whole = stored_checkpoint();
  for (size_t place = 0; place < whole.size(); place += 13) {
    std::string bytes = whole;
    bytes[place] = static_cast<char>(bytes[place] ^ 1 << place % 8);
    ASSERT_THAT(refusal_of(bytes), HasSubstr("file: is damaged")) << place;
    ASSERT_THAT(refusal_of(whole.substr(0, place)), HasSubstr("file: is damaged")) << place;
  }
}

TEST(Checkpoint, AHeaderWithARightChecksumIsStillNotTrusted) {
  const std::string whole = stored_checkpoint();
  EXPECT_THAT(refusal_of(resealed(whole, R"("step":"2")", R"("step":"x")")), HasSubstr("'step'"));
  EXPECT_THAT(refusal_of(resealed(whole, R"("level":"1")", R"("level":"7")")),
              HasSubstr("position"));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = whole;
    bytes[random() % 2000] = "0-9e\"{,"[random() % 7];
    app::seal_checkpoint(bytes);
    refused += refusal_of(bytes) != "(no error)";
  }
  EXPECT_GT(refused, 50);
}

TEST(Checkpoint, ANewerFormatIsRefusedAndNotPassedOver) {
  app::CheckpointFolder folder(fresh_folder());
  folder.add([](ByteSink& file) { file.append(stored_checkpoint()); });
  folder.add([](ByteSink& file) {
    file.append(
        resealed(stored_checkpoint(), R"("checkpoint_format":"1")", R"("checkpoint_format":"2")"));
  });
  EXPECT_THAT(input_error_of([&] { folder.newest_good(); }), HasSubstr("newer Coppice"));
}

// Each part is over the size of the pieces that the ranks exchange.
TEST(Checkpoint, LargeTensorsLoadOnAnotherNumberOfRanks) {
  app::Options options;
  options.out = fresh_folder();
  const auto on_ranks = [&](int ranks, bool saves) {
    run_ranks(ranks, [&](dist::ProcessGroup& group) {
      app::Console console(-1);
      const app::Rank rank{options, group.runtime(), group, console};
      app::Checkpointer checkpointer(rank, {});
      NamedTensors own;
      for (int part = 0; part < 3; ++part) {
        own[std::to_string(part)] = Tensor::full(rank.runtime, {1'100'000}, saves ? part + 1 : 0);
      }
      if (saves) return checkpointer.save({}, lazily(own));
      checkpointer.load([&](const app::Checkpoint& checkpoint) { checkpoint.restore(own); });
      for (const auto& [name, tensor] : own) {
        EXPECT_EQ(tensor.select(0, -1).item(), std::stoi(name) + 1);
      }
    });
  };
  on_ranks(3, true);
  on_ranks(2, false);
}

}  // namespace
}  // namespace coppice::test
