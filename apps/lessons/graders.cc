#include "apps/lessons/graders.h"

#include <algorithm>
#include <map>
#include <set>

#include "apps/lessons/stages.h"

namespace coppice::lesson {
namespace {

bool matches(const Variable& actual, const Variable& expected) {
  return actual.is_defined() && actual.shape() == expected.shape() &&
         allclose(actual.value(), expected.value(), {.rtol = 1e-4, .atol = 1e-4});
}

// The sum over the ranks of term_of(rank), with no collective.
Variable total(const Group& group, const std::function<Variable(int)>& term_of) {
  Variable all = term_of(0);
  for (int rank = 1; rank < group.size(); ++rank) all = all + term_of(rank);
  return all;
}

// The most that any rank sends during `work`.
int64_t bytes_sent(Group& group, const std::function<void()>& work) {
  dist::JobTrace trace(group);
  trace.begin_step();
  work();
  trace.end_step();
  return std::ranges::max(trace.finish("").ranks, {}, &dist::RankSummary::bytes_sent).bytes_sent;
}

}  // namespace

void check_ring(Group& group, void answer(int, const Tensor&, const PassOn&)) {
  const int ranks = group.size();
  const auto term_of = [&](int rank) { return noise(group.runtime(), {ranks, 5}, rank); };
  const Tensor chunks = term_of(group.rank());
  int rounds = 0;
  answer(group.rank(), chunks, [&](const Tensor& outgoing, const Tensor& incoming) {
    if (outgoing.count() > 5) fail("round ", rounds, " passes on more than one chunk");
    if (++rounds > 2 * (ranks - 1)) fail(ranks, " ranks need only ", 2 * (ranks - 1), " rounds");
    group.send_receive(outgoing, (group.rank() + 1) % ranks, incoming,
                       (group.rank() + ranks - 1) % ranks);
  });
  const Variable expected = total(group, term_of);
  int right = 0;
  for (int i = 0; i < ranks; ++i)
    right += matches(chunks.select(0, i), select(expected, 0, i)) ? 1 : 0;
  if (right == ranks) return;
  if (right == 1 && rounds == ranks - 1)
    fail("each rank has one finished chunk. Now pass those round.");
  fail("after ", rounds, " rounds, rank ", group.rank(), " of ", ranks, " has the whole sum in ",
       right, " chunks. In each round, pass on the chunk that you last received or added to.");
}

void check_naive(Group& group, void answer(Group&, const Tensor&, int64_t)) {
  const auto gradient_of = [&](int rank) { return Variable(noise(group.runtime(), {2, 3}, rank)); };
  const Tensor gradient = gradient_of(group.rank()).value();
  answer(group, gradient, group.rank() + 1);
  const int samples = group.size() * (group.size() + 1) / 2;
  const Variable weighted = total(group, [&](int rank) { return gradient_of(rank) * (rank + 1); });
  if (matches(gradient, weighted / samples)) return;
  if (matches(gradient, gradient_of(group.rank()))) fail("each rank still has its own gradient");
  if (matches(gradient, total(group, gradient_of)))
    fail("that is the sum of the ranks' means, not a mean");
  if (matches(gradient, total(group, gradient_of) / group.size())) {
    fail(
        "that is the mean over the ranks, where a sample counts for more on a rank that has fewer");
  }
  fail(
      "the gradient is not the whole batch's. Weight each rank's by its share of all the samples.");
}

void check_buckets(Group& group,
                   std::vector<Hook> answer(const Buckets&, const std::function<void(int)>&)) {
  const Network model(group.runtime(), 3, 2);
  const std::vector<nn::Parameter> all = model.parameters();
  const Buckets buckets = {{all[0], all[1]}, {all[2]}, {all[3], all[4], all[5]}};
  std::vector<nn::Parameter> ready;
  size_t started = 0;
  const auto can_start = [&](size_t i) {
    return i < buckets.size() &&
           std::ranges::all_of(
               buckets[i],
               [&](const nn::Parameter& member) { return std::ranges::count(ready, member) > 0; });
  };
  std::vector<Hook> watchers;  // These run before the answer's.
  watchers.reserve(all.size());
  for (const nn::Parameter& parameter : all) {
    watchers.push_back(parameter.on_grad_ready([&] {
      if (can_start(started))
        fail("bucket ", started,
             " was full, but backward went on without starting it. Nothing overlaps.");
      ready.push_back(parameter);
    }));
  }
  const std::vector<Hook> hooks = answer(buckets, [&](int i) {
    if (!can_start(i)) fail("bucket ", i, " was started before all its gradients were ready");
    if (static_cast<size_t>(i) != started++) {
      fail("bucket ", i,
           " was started out of turn. Another rank's backward may go in another order.");
    }
  });
  for (const std::string order : {"543210", "012345", "250143"}) {  // Of forward.
    ready.clear();
    started = 0;
    Variable loss = Tensor::full(group.runtime(), {}, 1);
    for (const char digit : order) loss = loss * sum(all[digit - '0']);
    loss.backward();
    if (started < buckets.size())
      fail("backward ended, and bucket ", started, " was never started");
  }
}

void check_deadlock(Group& group, void answer(Group&, const std::function<bool()>&,
                                              const std::function<void(bool)>&)) {
  constexpr int kMost = 4;
  const int batches = std::array{2, kMost, 0, 3}[group.rank() % 4];
  int loaded = 0;
  int used = 0;
  int steps = 0;
  const auto next = [&] {
    if (loaded > used) fail("a batch was loaded before the last one was trained on");
    return loaded < batches && ++loaded > 0;
  };
  answer(group, next, [&](bool has_batch) {  // It only counts, so that a wrong answer cannot hang.
    if (has_batch != (loaded > used)) fail("step(has_batch) does not say what next() returned");
    if (++steps > kMost) fail("no rank has a batch for step ", steps);
    used = loaded;
  });
  if (used < batches)
    fail("rank ", group.rank(), " trained on only ", used, " of its ", batches, " batches");
  if (steps < kMost)
    fail("rank ", group.rank(), " stops after ", steps,
         " steps, so rank 1 would wait for ever in the next");
}

void check_sharding(Group& group, Variable answer(Group&, const Variable&, const Variable&)) {
  Runtime& runtime = group.runtime();
  const Variable weight = Variable::leaf(noise(runtime, {240, 100}, -1, 0.1F));
  const Variable batch = Variable::leaf(noise(runtime, {group.size(), 100}, 0));
  const Variable expected = linear(batch, weight);
  sum(expected * expected).backward();

  const Variable x = Variable::leaf(own_part(group, batch.value()).clone());
  const Variable rows = Variable::leaf(own_part(group, weight.value()).clone());
  const int64_t before = tensor_bytes(runtime.ledger());
  const Variable y = answer(group, x, rows);
  if (!matches(y, own_part(group, expected.value())))
    fail("the result is not that of the whole weight. Gather all the rows first.");
  if (tensor_bytes(runtime.ledger()) - before >= weight.value().bytes()) {
    fail("the whole weight is still held after forward. Gather it again in backward.");
  }
  sum(y * y).backward();
  if (!matches(x.grad(), own_part(group, batch.grad()))) fail("the gradient of x is wrong");
  if (!matches(rows.grad(), own_part(group, weight.grad()))) {
    fail("the gradient of the rows is wrong. It has a term from every rank's samples.");
  }
}

void check_teardown(Group&, void answer(Job&)) {
  const std::map<std::string, std::vector<std::string>> users = {
      {"loader", {}},
      {"captured step", {}},
      {"DDP", {"captured step"}},
      {"process group", {"captured step", "DDP"}},
      {"model", {"captured step", "DDP"}},
      {"runtime", {"loader", "process group", "model"}}};
  std::set<std::string> ended;
  Job job(dist::Membership::new_job(1)[0]);
  job.after_end = [&](const std::string& part, bool was_open) {
    for (const std::string& user : users.at(part)) {
      if (!ended.contains(user)) fail("the ", part, " ended before the ", user, ", which uses it");
    }
    if (was_open) fail("the ", part, " ended without close(), so a failure would go unreported");
    ended.insert(part);
  };
  answer(job);
  for (const auto& entry : users) {
    if (!ended.contains(entry.first)) fail("the ", entry.first, " was not ended");
  }
}

void check_trace(Group&, int64_t answer(const std::vector<Range>&, const std::vector<Range>&)) {
  struct Case {
    const char* what;
    std::vector<Range> communicating;
    std::vector<Range> computing;
    int64_t exposed;
  };
  for (const auto& [what, communicating, computing, exposed] : std::vector<Case>{
           {"nothing computes", {{10, 30}, {50, 55}}, {}, 25},
           {"a transfer outlasts backward", {{10, 30}}, {{0, 22}}, 8},
           {"a kernel's span lies within its layer's", {{0, 30}}, {{5, 25}, {10, 15}}, 10},
           {"two transfers overlap", {{0, 20}, {10, 30}}, {{12, 14}}, 28},
           {"spans are out of order", {{60, 90}, {0, 20}}, {{80, 99}, {15, 65}, {2, 4}}, 28},
           {"a trace lasts for days", {{0, int64_t{1} << 40}}, {{1, int64_t{1} << 40}}, 1}}) {
    const int64_t given = answer(communicating, computing);
    if (given != exposed) fail("where ", what, ", the time is ", exposed, " and not ", given);
  }
}

void check_zero(Group& group, void answer(Group&, const Tensor&, const Tensor&, const Update&)) {
  Runtime& runtime = group.runtime();
  const Shape shape = {group.size(), 6};
  // AdaGrad: its state remembers which weights it has served, and it is not linear in the gradient.
  const auto update = [](const Tensor& weights, const Variable& gradient, const Tensor& squares) {
    squares.add_in_place((gradient * gradient).value());
    weights.add_in_place((-gradient / sqrt(squares)).value());
  };
  const Tensor weights = noise(runtime, shape, -1);
  const Tensor expected = weights.clone();
  const Tensor all_squares = Tensor::full(runtime, shape, 1);
  const Tensor own_squares = Tensor::full(runtime, {6}, 1);
  for (int step = 0; step < 3; ++step) {
    const auto gradient_of = [&](int rank) { return noise(runtime, shape, 10 * step + rank); };
    const Variable gradient = total(group, gradient_of);
    update(expected, gradient, all_squares);
    int updates = 0;
    answer(group, weights, gradient_of(group.rank()), [&](const Tensor& row, const Tensor& given) {
      if (++updates > 1 || row.count() != 6)
        fail("a rank has the optimiser's state for only one row");
      if (!matches(given.flat(), select(gradient, 0, group.rank()))) {
        fail("rank ", group.rank(), " should update row ", group.rank(),
             ", with the sum of all ranks' gradients for it");
      }
      update(row.flat(), given.flat(), own_squares);
    });
    if (updates == 0) fail("update() was not called");
    if (!matches(weights, expected))
      fail("the weights are not one process's. Each rank needs the rows that the others updated.");
  }
  const int64_t sent = bytes_sent(
      group, [&] { answer(group, weights, expected, [](const Tensor&, const Tensor&) {}); });
  if (const int64_t enough = (group.size() - 1) * own_squares.bytes() * 2; sent > enough) {
    fail("a rank sent ", sent, " bytes, where the ring's all-reduce sends ", enough,
         ". It needs only its own row of the sum.");
  }
}

void check_compression(Group& group, Tensor answer(const Tensor&, PowerMemory&, const Average&)) {
  Runtime& runtime = group.runtime();
  const Shape shape = {7, 5};
  PowerMemory memory{noise(runtime, {5, 1}, -1), Tensor::zeros(runtime, shape)};
  Variable q = memory.q.clone();
  Variable unsent = Tensor::zeros(runtime, shape);  // The mean over the ranks.
  const auto average = average_over(group);
  for (int step = 0; step < 3; ++step) {
    const auto gradient_of = [&](int rank) { return noise(runtime, shape, 10 * step + rank); };
    int64_t numbers = 0;
    const Tensor sent = answer(gradient_of(group.rank()), memory, [&](const Tensor& tensor) {
      numbers += tensor.count();
      if (numbers > 7 + 5) fail("more than m + n numbers were sent");
      average(tensor);
    });
    const Tensor all = group.all_gather(sent);
    if (!matches(all.select(0, 0), all.select(0, 1))) {
      fail("the ranks' results differ. Average both p and q.");
    }
    // One step of power iteration projects a matrix's columns on to one direction.
    const Variable wanted = total(group, gradient_of) / group.size() + unsent;
    const Variable p = matmul(wanted, q);
    q = matmul(transpose(wanted, 0, 1), p) / sum(p * p);
    const Variable expected = matmul(p, transpose(q, 0, 1));
    unsent = wanted - expected;
    if (!matches(sent, expected)) {
      fail(step == 0 ? "the first result is wrong. With M the mean gradient, p is M q scaled to "
                       "length 1, the new q is M' p, and the result is p q'."
                     : "the first result is right, but not a later one. Add the last error to the "
                       "gradient, and start from the last q.");
    }
    const Tensor mean_error = memory.error.clone();
    average(mean_error);
    if (!matches(mean_error, unsent))
      fail(
          "what was not sent is lost. memory.error should be the gradient plus the last error, "
          "less the result.");
  }
}

void check_tensor(Group& group, Variable answer(Group&, const Variable&, const Variable&,
                                                const Variable&, const Variable&)) {
  const auto leaf = [&](const Shape& shape, int seed) {
    return Variable::leaf(noise(group.runtime(), shape, seed, 0.5F));
  };
  const std::array whole = {leaf({3, 5}, 0), leaf({5, 24}, 1), leaf({24, 4}, 2), leaf({4}, 3)};
  const Variable products = matmul(relu(matmul(whole[0], whole[1])), whole[2]);
  const Variable expected = products + whole[3];
  sum(expected * expected).backward();

  const auto part = [&](int i, const Tensor& all) {
    return i == 1 || i == 2 ? own_part(group, all, 2 - i) : all;
  };
  std::array<Variable, 4> own;
  for (int i = 0; i < 4; ++i) own[i] = Variable::leaf(part(i, whole[i].value()).clone());
  const Variable y = answer(group, own[0], own[1], own[2], own[3]);
  if (matches(y, products + whole[3] * group.size()))
    fail("the bias was added once by each rank. Add it after the sum.");
  if (!matches(y, expected))
    fail("the result is not one process's. Each rank's hidden units give one term of it.");
  sum(y * y).backward();
  if (!matches(own[0].grad(), whole[0].grad())) {
    fail("the gradient of x is wrong. It has a term from each rank's hidden units.");
  }
  for (int i = 1; i < 4; ++i) {
    if (matches(own[i].grad(), part(i, whole[i].grad()))) continue;
    fail("the gradient of ", std::array{"x", "up", "down", "bias"}[i],
         " is wrong. A rank can find all of it alone, so it must be neither summed nor divided.");
  }
  const int64_t sent =
      bytes_sent(group, [&] { sum(answer(group, own[0], own[1], own[2], own[3])).backward(); });
  if (sent > (group.size() - 1) * (own[0].value().bytes() + y.value().bytes())) {
    fail("a rank sent ", sent, " bytes. Only the result and the gradient of x need to travel.");
  }
}

void check_pipeline(Group& group, std::string answer(int, int, int)) {
  const int stages = group.size();
  for (const int microbatches : {7, 2, 1}) {
    std::vector<std::string> orders;
    for (int stage = 0; stage < stages; ++stage) {
      const std::string& order = orders.emplace_back(answer(stage, stages, microbatches));
      const std::string whose = "stage " + std::to_string(stage) + "'s order, " + order + ", ";
      if (std::ssize(order) != int64_t{2} * microbatches ||
          std::ranges::count(order, 'F') != microbatches ||
          std::ranges::count(order, 'B') != microbatches) {
        fail(whose, "should have an F and a B for each of ", microbatches, " microbatches");
      }
      int held = 0;
      for (const char kind : order) {
        held += kind == 'F' ? 1 : -1;
        if (held < 0) fail(whose, "has a backward before its forward");
        if (held > stages - stage) fail(whose, "holds more than ", stages - stage, " microbatches");
      }
    }
    const int time = timeline_of(orders)[0].back().end;
    if (const int best = 3 * (microbatches + stages - 1); time > best) {
      fail("the step takes ", time, " and not ", best,
           ". Early stages should run ahead while they wait for a gradient.");
    }
    const double error = error_of_stage(group, orders[group.rank()]);
    if (!(error < 1e-6)) fail("stage ", group.rank(), " differs from one process by ", error);
  }
}

}  // namespace coppice::lesson
