#pragma once

#include <string>

#include "apps/lessons/job.h"
#include "apps/lessons/lesson.h"

// Each check runs on every rank of a job, and throws an Error that says what is wrong with an
// answer. None reads a clock.
namespace coppice::lesson {

using Group = dist::ProcessGroup;

void check_ring(Group& group, void answer(int, const Tensor&, const PassOn&));
void check_naive(Group& group, void answer(Group&, const Tensor&, int64_t));
void check_buckets(Group& group,
                   std::vector<Hook> answer(const Buckets&, const std::function<void(int)>&));
void check_deadlock(Group& group, void answer(Group&, const std::function<bool()>&,
                                              const std::function<void(bool)>&));
void check_sharding(Group& group, Variable answer(Group&, const Variable&, const Variable&));
void check_teardown(Group& group, void answer(Job&));
void check_trace(Group& group,
                 int64_t answer(const std::vector<Range>&, const std::vector<Range>&));
void check_zero(Group& group, void answer(Group&, const Tensor&, const Tensor&, const Update&));
void check_compression(Group& group, Tensor answer(const Tensor&, PowerMemory&, const Average&));
void check_tensor(Group& group, Variable answer(Group&, const Variable&, const Variable&,
                                                const Variable&, const Variable&));
void check_pipeline(Group& group, std::string answer(int, int, int));

// Throws if the answer fails on four ranks, or on three.
template <class Answer>
void check(void (*on_a_rank)(Group&, Answer), std::type_identity_t<Answer> answer) {
  for (const int ranks : {4, 3}) {
    on_ranks(ranks, {.timeout = std::chrono::seconds(20)},
             [=](Group& group) { on_a_rank(group, answer); });
  }
}

// An exercise's main().
template <class Answer>
int grade(void (*on_a_rank)(Group&, Answer), std::type_identity_t<Answer> answer) {
  return run([=] { check(on_a_rank, answer); });
}

}  // namespace coppice::lesson
