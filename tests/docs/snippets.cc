// Compiles the manual's C++ against the public headers. The code around each block supplies the
// names that its page takes for granted. Nothing links this file.

#include <cstdio>
#include <iostream>

#include "coppice/app.h"
#include "coppice/data.h"
#include "coppice/dist.h"

namespace coppice::snippets {

using data::Batch;

struct Tree {};

void collate(Runtime& runtime, int64_t tree_count, Tree (*read_tree)(int64_t, Random&),
             Variable (*loss_of)(const Tree&), int ranks, int rank, RandomKey key, int64_t epoch,
             std::vector<Variable>& losses) {
#include "tests/docs/augmentation_1.inc"
}

void compress(nn::Module& model, dist::ProcessGroup& group, const Variable& loss, int64_t step) {
#include "tests/docs/compression_1.inc"
}

void shard(Runtime& runtime, dist::ProcessGroup& group, const std::string& path,
           const Tensor& images, const Tensor& labels) {
#include "tests/docs/fsdp_1.inc"
}

void join_job() {
#include "tests/docs/collectives_1.inc"
}

void make_grid(dist::ProcessGroup& world) {
#include "tests/docs/collectives_2.inc"
}

void pass_on(dist::ProcessGroup& group, int stage, const Tensor& activations,
             const Tensor& gradient, std::vector<dist::Work>& sends) {
#include "tests/docs/collectives_3.inc"
}

void split_mlp(dist::ProcessGroup& group, const Variable& x, const Variable& up,
               const Variable& down) {
#include "tests/docs/collectives_4.inc"
}

void trace_steps(dist::ProcessGroup& group, dist::DataParallel& ddp, nn::Module& model,
                 nn::Optimizer& optimizer, const Tensor& images, const Tensor& labels) {
#include "tests/docs/collectives_5.inc"
}

struct Rows : data::Dataset {
  explicit Rows(const std::string& path);
  int64_t size() const override;
  std::vector<data::Field> fields() const override;
  void get(int64_t index, Random& random, data::Sample& sample) const override;
};

#include "tests/docs/library_2.inc"

void weigh(Task& task) {
#include "tests/docs/library_3.inc"
}

void freeze(nn::Module& stem, nn::Module& body, nn::Module& head) {
#include "tests/docs/library_4.inc"
}

Variable my_op(const Variable& input);

void debug(const Tensor& x, const Tensor& expected, nn::Module& model, const Tensor& images) {
#include "tests/docs/library_5.inc"
#include "tests/docs/library_6.inc"
}

void step_in_parallel(nn::Module& model, dist::ProcessGroup& group, nn::Optimizer& optimizer,
                      const Variable& loss, double share) {
#include "tests/docs/parallel_1.inc"
}

void join(dist::DataParallel& ddp, dist::ProcessGroup& group, const std::vector<Batch>& my_batches,
          Variable (*loss_of)(const Batch&), void (*step)(const Variable&, double)) {
#include "tests/docs/parallel_2.inc"
}

// This block defines a function, so its names cannot be parameters. They are never defined.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
extern nn::Module& model;
extern dist::ProcessGroup& group;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)
#include "tests/docs/parallel_3.inc"

#include "tests/docs/pruning_1.inc"

void rigl(nn::Optimizer& optimizer, const Tensor& images, const Tensor& labels, int64_t step,
          int64_t end) {
#include "tests/docs/regrowth_1.inc"
}

}  // namespace coppice::snippets
