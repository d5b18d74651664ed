// A recursive network that learns to evaluate trees of MIN and MAX over digits. Every tree has a
// shape of its own, so each rank builds a different graph at every step, and DDP needs no flag.
//
//   tree [--devices cpu|0,1,...] [--ranks N] [--trees N] [--depth N] [--from FILE] [--save FILE]
//
// The tree in the middle of the run is a chain, --depth deep. --from gives the model's start.

#include <malloc.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <iostream>

#include "apps/examples/example_main.h"
#include "coppice/dist.h"

using namespace coppice;

namespace {

constexpr int kWidth = 32;
constexpr int kBatchSize = 16;
constexpr int kReports = 10;
constexpr int kDigits = 10;
constexpr int kMin = 10;
constexpr int kMax = 11;

struct Flags {
  int trees = 20000;
  int depth = 100000;
  std::string from;
  std::string save;
};

// Digits and operators in postfix order, so that nothing needs to recurse.
struct Tree {
  // With a depth it is a chain, and otherwise of any shape, with 12 to 40 leaves.
  Tree(int64_t index, int depth) {
    // Plain arithmetic, which benchmarks/pytorch_tree.py repeats.
    uint64_t state = index * 0x9e3779b97f4a7c15;
    const auto below = [&state](int bound) {
      state = state * 6364136223846793005 + 1442695040888963407;
      return static_cast<int>((state >> 33) % bound);
    };
    int leaves = depth > 0 ? depth + 1 : 12 + below(29);
    std::vector<int> values;
    while (leaves > 0 || values.size() > 1) {
      if (leaves > 0 && (values.size() < 2 || (depth == 0 && below(2) == 0))) {
        values.push_back(tokens.emplace_back(below(kDigits)));
        --leaves;
        continue;
      }
      const auto [low, high] = std::minmax({values.end()[-2], values.back()});
      values.pop_back();
      values.back() = tokens.emplace_back(kMin + below(2)) == kMin ? low : high;
    }
    value = values.front();
  }

  std::vector<int> tokens;
  int64_t value = 0;
};

class TreeNet : public nn::Module {
 public:
  Variable loss_of(const Tree& tree) {
    std::vector<Variable> stack;
    for (const int token : tree.tokens) {
      if (token < kDigits) {
        stack.push_back(slice(digits_, 0, token, token + 1));
        continue;
      }
      const Variable children = cat({stack.end()[-2], stack.back()}, 1);
      stack.pop_back();
      stack.back() = tanh((token == kMin ? min_ : max_)(children));
    }
    const Tensor label = Tensor::full(stack[0].runtime(), {1}, tree.value, {DType::kInt64});
    return cross_entropy(head_(stack[0]), label);
  }

 private:
  nn::Parameter digits_ = add_parameter("digits", {{kDigits, kWidth}, nn::Initializer::normal(1)});
  nn::Linear& min_ = add<nn::Linear>("min", 2 * kWidth, kWidth);
  nn::Linear& max_ = add<nn::Linear>("max", 2 * kWidth, kWidth);
  nn::Linear& head_ = add<nn::Linear>("head", kWidth, kDigits);
};

// The largest over the ranks, in MiB.
double resident_memory(dist::ProcessGroup& group) {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  const Tensor own = Tensor::full(group.runtime(), {}, pages * getpagesize() / (1 << 20));
  return std::ranges::max(group.all_gather(own).to_vector<double>());
}

void train(const Flags& flags, dist::ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  TreeNet model;
  model.initialize(runtime, 0);
  if (!flags.from.empty()) model.load_state_dict(load_safetensors(runtime, flags.from), flags.from);
  nn::Adam adam(model.parameters(), {.learning_rate = 3e-3});
  dist::DataParallel ddp(model, group);

  const int64_t trees = flags.trees;
  const Tensor loss_sum = Tensor::zeros(runtime, {});
  const auto began = std::chrono::steady_clock::now();
  for (int64_t done = 0, reported = 0; done < trees;) {
    const Range batch{done, std::min(done + kBatchSize, trees)};
    const Range own = batch.part(group.rank(), group.size());
    Variable loss = Tensor::zeros(runtime, {});
    for (int64_t i = own.begin; i < own.end; ++i) {
      loss = loss + model.loss_of(Tree(i, i == trees / 2 ? flags.depth : 0));
    }
    loss_sum.add_in_place(loss.value());
    adam.zero_grad();
    ddp.backward(loss / std::max<int64_t>(own.size(), 1), 1.0 * own.size() / batch.size());
    adam.step();
    if (own.begin <= trees / 2 && trees / 2 < own.end) {
      loss = {};  // The deep tree's graph is freed. Both allocators would keep that memory cached.
      runtime.empty_cache();
      malloc_trim(0);
    }
    done = batch.end;
    if (done * kReports / trees == reported * kReports / trees) continue;
    group.all_reduce(loss_sum);
    const double resident = resident_memory(group);
    if (group.rank() == 0) {
      std::cout << "trees " << done << " loss " << loss_sum.item() / (done - reported)
                << " resident MiB " << resident << '\n';
    }
    loss_sum.fill(0);
    reported = done;
  }
  if (group.rank() != 0) return;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - began;
  std::cout << "trees/s " << trees / time.count() << '\n';
  if (!flags.save.empty()) save_safetensors(flags.save, model.state_dict());
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  return example::run(
      argc, argv,
      {{"--trees", &flags.trees},
       {.name = "--depth", .value = &flags.depth, .least = 0},
       {"--from", &flags.from},
       {"--save", &flags.save}},
      [&](dist::ProcessGroup& group) { train(flags, group); }, /*default_ranks=*/4);
}
