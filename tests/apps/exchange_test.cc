#include "apps/train/exchange.h"

#include "base/file.h"
#include "nn/layers.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using namespace coppice::test;

// `use` gets a rank's exchange, its replica, and the tensor that differs by rank.
template <class Use>
void on_ranks(int ranks, const Options& options, const Use& use) {
  run_ranks(ranks, [&](dist::ProcessGroup& group) {
    Console console(/*descriptor=*/-1);
    const Rank rank{options, group.runtime(), group, console};
    nn::Linear model(6, 6);
    model.initialize(group.runtime(), 0);
    Exchange exchange(rank, model);
    dist::DataParallel ddp(model, group, {.compressor = exchange.compressor()});
    exchange.attach(ddp);
    const NamedTensors replica = model.state_dict();
    use(group.rank(), exchange, replica,
        options.local_steps ? replica.at("weight")
                            : exchange.compressor()->state().at("weight.error"));
  });
}

// Of three ranks, which have 1, 2 and 4. The fixtures are what this gave in the first format.
std::string checkpoint_of(const Options& options) {
  std::string bytes;
  on_ranks(3, options,
           [&](int rank, Exchange& exchange, const NamedTensors& replica, const Tensor& own) {
             exchange.set_exact(false);
             exchange.begin_step();
             own.fill(1 << rank);
             StringSink file;
             write_checkpoint(&file, {}, {}, exchange.stored_state(replica));
             if (rank == 0) bytes = file.bytes;
           });
  return bytes;
}

std::vector<double> resumed_on(int ranks, const Options& options, const std::string& bytes) {
  std::vector<double> values(ranks);
  const ByteSource source(bytes);
  on_ranks(ranks, options,
           [&](int rank, Exchange& exchange, const NamedTensors& replica, const Tensor& own) {
             exchange.restore(parse_checkpoint("saved", source), replica);
             values[rank] = own.to_vector<double>().back();
           });
  return values;
}

std::string fixture(const std::string& name) {
  return read_file("tests/apps/" + name + ".safetensors", 1 << 20);
}

TEST(Exchange, KeepsTheSumOfTheErrorsOnAnotherNumberOfRanks) {
  Options options;
  options.powersgd_rank = 1;
  for (const std::string& bytes : {checkpoint_of(options), fixture("powersgd_v1")}) {
    EXPECT_THAT(resumed_on(3, options, bytes), ElementsAre(1, 2, 4));
    EXPECT_THAT(resumed_on(2, options, bytes), ElementsAre(5, 2));
    EXPECT_THAT(resumed_on(4, options, bytes), ElementsAre(1, 2, 4, 0));
  }
}

TEST(Exchange, DealsOutTheLocalModelsInTurn) {
  Options options;
  options.local_steps = 5;
  options.outer_lr = 1;
  options.outer_momentum = 0;
  for (const std::string& bytes : {checkpoint_of(options), fixture("local_steps_v1")}) {
    EXPECT_THAT(resumed_on(2, options, bytes), ElementsAre(1, 2));
    EXPECT_THAT(resumed_on(4, options, bytes), ElementsAre(1, 2, 4, 1));
  }
}

}  // namespace
}  // namespace coppice::app
