// The graders pass each solution, and say what is wrong with the usual wrong answers.

#include "apps/lessons/graders.h"
#include "apps/lessons/solutions/buckets.h"
#include "apps/lessons/solutions/compression.h"
#include "apps/lessons/solutions/deadlock.h"
#include "apps/lessons/solutions/naive.h"
#include "apps/lessons/solutions/pipeline.h"
#include "apps/lessons/solutions/ring.h"
#include "apps/lessons/solutions/sharding.h"
#include "apps/lessons/solutions/teardown.h"
#include "apps/lessons/solutions/tensor.h"
#include "apps/lessons/solutions/trace.h"
#include "apps/lessons/solutions/zero.h"
#include "tests/support/support.h"

namespace coppice::lesson {
namespace {

template <class Answer>
void expect_fault(void (*grader)(Group&, Answer), const std::string& words,
                  std::type_identity_t<Answer> answer) {
  EXPECT_THAT(test::error_of([&] { check(grader, answer); }), test::HasSubstr(words));
}

void scale(const Tensor& tensor, double factor) {
  tensor.copy_from((Variable(tensor) * factor).value());
}

TEST(Course, Ring) {
  EXPECT_NO_THROW(check(check_ring, ring_all_reduce));
  expect_fault(check_ring, "after 0 rounds", [](int, const Tensor&, const PassOn&) {});
  expect_fault(check_ring, "more than one chunk",
               [](int, const Tensor& all, const PassOn& pass) { pass(all, all.clone()); });
  expect_fault(check_ring, "Now pass those round",
               [](int rank, const Tensor& all, const PassOn& pass) {
                 int64_t rounds = 0;
                 ring_all_reduce(rank, all, [&](const Tensor& out, const Tensor& in) {
                   if (++rounds < all.size(0)) pass(out, in);
                 });
               });
  expect_fault(check_ring, "chunk that you last received",
               [](int, const Tensor& all, const PassOn& pass) { ring_all_reduce(0, all, pass); });
}

TEST(Course, Naive) {
  EXPECT_NO_THROW(check(check_naive, combine_gradient));
  expect_fault(check_naive, "its own gradient", [](Group&, const Tensor&, int64_t) {});
  expect_fault(check_naive, "the sum of",
               [](Group& group, const Tensor& g, int64_t) { group.all_reduce(g); });
  expect_fault(check_naive, "counts for more",
               [](Group& group, const Tensor& g, int64_t) { combine_gradient(group, g, 1); });
  expect_fault(check_naive, "its share", [](Group& group, const Tensor& g, int64_t samples) {
    scale(g, static_cast<double>(samples));
    group.all_reduce(g);
  });
}

using Start = std::function<void(int)>;

// Counts each bucket's arrivals, and starts it whenever `is_due` says.
std::vector<Hook> start_if(const Buckets& buckets, const Start& start,
                           bool is_due(size_t, size_t)) {
  std::vector<Hook> hooks;
  for (int i = 0; i < std::ssize(buckets); ++i) {
    const auto hook = [=, count = std::make_shared<size_t>()] {
      if (is_due(++*count, buckets[i].size())) start(i);
    };
    for (const nn::Parameter& member : buckets[i]) hooks.push_back(member.on_grad_ready(hook));
  }
  return hooks;
}

TEST(Course, Buckets) {
  EXPECT_NO_THROW(check(check_buckets, start_when_full));
  expect_fault(check_buckets, "Nothing overlaps",
               [](const Buckets&, const Start&) { return std::vector<Hook>(); });
  expect_fault(check_buckets, "Nothing overlaps", [](const Buckets& buckets, const Start& start) {
    Buckets one(1);
    for (const auto& bucket : buckets) one[0].insert(one[0].end(), bucket.begin(), bucket.end());
    return start_when_full(one, [=](int) {
      for (int i = 0; i < std::ssize(buckets); ++i) start(i);
    });
  });
  expect_fault(check_buckets, "before all its gradients",
               [](const Buckets& buckets, const Start& start) {
                 return start_if(buckets, start, [](size_t count, size_t) { return count == 1; });
               });
  expect_fault(check_buckets, "out of turn", [](const Buckets& buckets, const Start& start) {
    return start_if(buckets, start, [](size_t count, size_t size) { return count % size == 0; });
  });
  expect_fault(check_buckets, "never started", [](const Buckets& buckets, const Start& start) {
    return start_if(buckets, start, [](size_t count, size_t size) { return count == size; });
  });
}

TEST(Course, Deadlock) {
  using Next = std::function<bool()>;
  using Step = std::function<void(bool)>;
  EXPECT_NO_THROW(check(check_deadlock, train_unevenly));
  expect_fault(check_deadlock, "wait for ever", [](Group&, const Next& next, const Step& step) {
    while (next()) step(true);
  });
  expect_fault(
      check_deadlock, "trained on only 0", [](Group& group, const Next& next, const Step&) {
        group.all_reduce(Tensor::full(group.runtime(), {}, next() ? 1 : 0), dist::ReduceOp::kMin);
      });
  expect_fault(check_deadlock, "no rank has a batch",
               [](Group& group, const Next& next, const Step& step) {
                 train_unevenly(group, next, step);
                 step(false);
               });
}

TEST(Course, Sharding) {
  EXPECT_NO_THROW(check(check_sharding, sharded_linear));
  expect_fault(check_sharding, "Gather all the rows",
               [](Group&, const Variable& x, const Variable& rows) { return linear(x, rows); });
  expect_fault(check_sharding, "still held",
               [](Group& group, const Variable& x, const Variable& rows) {
                 return linear(x, dist::sum_gradient(group, dist::all_gather(group, rows, 0)));
               });
  expect_fault(
      check_sharding, "from every rank's samples",
      [](Group& group, const Variable& x, const Variable& rows) {
        const Variable unsummed = matmul(x.detach(), transpose(rows - rows.detach(), 0, 1));
        return sharded_linear(group, x, rows.detach()) + dist::all_gather(group, unsummed, 1);
      });
}

TEST(Course, Teardown) {
  EXPECT_NO_THROW(check(check_teardown, end_job));
  expect_fault(check_teardown, "was not ended", [](Job&) {});
  expect_fault(check_teardown, "DDP ended before the captured step",
               [](Job& job) { job.ddp.end(); });
  expect_fault(check_teardown, "runtime ended before the loader",
               [](Job& job) { job.runtime.end(); });
  expect_fault(check_teardown, "without close()", [](Job& job) {
    job.step.end();
    job.ddp.end();
    job.group.end();
  });
}

TEST(Course, Trace) {
  using Spans = std::vector<Range>;
  EXPECT_NO_THROW(check(check_trace, exposed_time));
  expect_fault(check_trace, "nothing computes",
               [](const Spans&, const Spans&) { return int64_t{0}; });
  expect_fault(check_trace, "outlasts",
               [](const Spans& all, const Spans&) { return exposed_time(all, {}); });
  expect_fault(check_trace, "lies within", [](const Spans& all, const Spans& computing) {
    int64_t time = exposed_time(all, {});
    for (const Range& span : computing) time -= exposed_time(all, {}) - exposed_time(all, {span});
    return time;
  });
  expect_fault(check_trace, "transfers overlap", [](const Spans& all, const Spans& computing) {
    int64_t time = 0;
    for (const Range& span : all) time += exposed_time({span}, computing);
    return time;
  });
}

TEST(Course, Zero) {
  EXPECT_NO_THROW(check(check_zero, zero_step));
  expect_fault(check_zero, "not called",
               [](Group&, const Tensor&, const Tensor&, const Update&) {});
  expect_fault(
      check_zero, "only one row",
      [](Group&, const Tensor& w, const Tensor& g, const Update& update) { update(w, g); });
  expect_fault(check_zero, "sum of all ranks'",
               [](Group& group, const Tensor& w, const Tensor& g, const Update& update) {
                 update(own_part(group, w), own_part(group, g));
               });
  expect_fault(check_zero, "the others updated",
               [](Group& group, const Tensor& w, const Tensor& g, const Update& update) {
                 update(own_part(group, w), group.reduce_scatter(g));
               });
  expect_fault(check_zero, "only its own row of the sum",
               [](Group& group, const Tensor& w, const Tensor& g, const Update& update) {
                 group.all_reduce(g);
                 update(own_part(group, w), own_part(group, g));
                 w.copy_from(group.all_gather(w.select(0, group.rank())));
               });
}

TEST(Course, Compression) {
  EXPECT_NO_THROW(check(check_compression, power_step));
  expect_fault(check_compression, "results differ",
               [](const Tensor& g, PowerMemory&, const Average&) { return g; });
  expect_fault(check_compression, "more than m + n",
               [](const Tensor& g, PowerMemory&, const Average& average) {
                 average(g);
                 return g;
               });
  expect_fault(check_compression, "is lost",
               [](const Tensor& g, PowerMemory& memory, const Average& average) {
                 PowerMemory forgotten = memory;
                 return power_step(g, forgotten, average);
               });
  expect_fault(check_compression, "not a later one",
               [](const Tensor& g, PowerMemory& memory, const Average& average) {
                 memory.error.fill(0);
                 return power_step(g, memory, average);
               });
}

TEST(Course, Tensor) {
  using V = const Variable&;
  EXPECT_NO_THROW(check(check_tensor, split_mlp));
  expect_fault(check_tensor, "one term of it", [](Group&, V x, V up, V down, V bias) {
    return matmul(relu(matmul(x, up)), down) + bias;
  });
  expect_fault(check_tensor, "once by each rank", [](Group& group, V x, V up, V down, V bias) {
    return dist::all_reduce(group, matmul(relu(matmul(x, up)), down) + bias);
  });
  expect_fault(check_tensor, "gradient of x", [](Group& group, V x, V up, V down, V bias) {
    return dist::all_reduce(group, matmul(relu(matmul(x, up)), down)) + bias;
  });
  expect_fault(check_tensor, "gradient of bias", [](Group& group, V x, V up, V down, V bias) {
    return split_mlp(group, x, up, down, dist::sum_gradient(group, bias));
  });
  expect_fault(check_tensor, "need to travel", [](Group& group, V x, V up, V down, V bias) {
    const Variable hidden = relu(matmul(x, dist::all_gather(group, up, 1)));
    return matmul(hidden, dist::all_gather(group, down, 0)) + bias;
  });
}

TEST(Course, Pipeline) {
  EXPECT_NO_THROW(check(check_pipeline, schedule));
  expect_fault(check_pipeline, "holds more than",
               [](int, int, int n) { return std::string(n, 'F') + std::string(n, 'B'); });
  expect_fault(check_pipeline, "an F and a B for each",
               [](int, int, int n) { return std::string(n, 'F'); });
  expect_fault(check_pipeline, "should run ahead",
               [](int, int, int n) { return schedule(0, 1, n); });
  expect_fault(check_pipeline, "deadlock: stage 0", [](int stage, int stages, int n) {
    return schedule(stage == 0 ? stages - 1 : stage, stages, n);
  });
}

}  // namespace
}  // namespace coppice::lesson
