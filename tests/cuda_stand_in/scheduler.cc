#include "tests/cuda_stand_in/scheduler.h"

#include <set>
#include <utility>

#include "tests/cuda_stand_in/process.h"

namespace coppice::stand_in {
namespace {

// A real launch queue is bounded too, though more tightly.
constexpr uint64_t kMostQueued = 1 << 15;

}  // namespace

uint64_t Scramble(uint64_t value) {
  value = (value + 1) * 0x9E3779B97F4A7C15;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

void Scheduler::SetSchedule(Schedule schedule, uint64_t seed) {
  schedule_ = schedule;
  random_ = Scramble(seed);
}

TaskPointer Scheduler::Add(Work work, int device, std::vector<TaskPointer> before) {
  auto task = std::make_shared<Task>();
  if (work.lane) {
    if (!work.lane->empty()) before.push_back(work.lane->back());
    work.lane->push_back(task);
  }
  std::erase_if(before, [](const TaskPointer& other) { return !other || other->done; });
  for (const TaskPointer& other : before) other->after.push_back(task);
  task->work = std::move(work);
  task->device = device;
  task->number = ++added_;
  task->unfinished_before = before.size();
  task->before = std::move(before);
  if (task->unfinished_before == 0) ready_.push_back(task);
  if (added_ - finished_ > kMostQueued) Advance(task);
  return task;
}

TaskPointer Scheduler::AfterEverythingOn(int device) {
  std::vector<TaskPointer> pending = ready_;
  std::set<const Task*> seen;
  for (size_t i = 0; i < pending.size(); ++i) {
    for (const TaskPointer& next : pending[i]->after) {
      if (seen.insert(next.get()).second) pending.push_back(next);
    }
  }
  std::erase_if(pending, [&](const TaskPointer& task) { return task->device != device; });
  return Add({}, device, std::move(pending));
}

void Scheduler::MarkNeeded(Task& target) {
  target.needed_in = pass_;
  for (std::vector<Task*> open = {&target}; !open.empty();) {
    const Task* task = open.back();
    open.pop_back();
    for (const TaskPointer& other : task->before) {
      if (!other->done && std::exchange(other->needed_in, pass_) != pass_) {
        open.push_back(other.get());
      }
    }
  }
}

TaskPointer Scheduler::PickReady() {
  TaskPointer best;
  std::pair<bool, uint64_t> best_rank;
  for (const TaskPointer& task : ready_) {
    const bool needed = task->needed_in == pass_;
    if (task->skipped_in == pass_ || (!needed && schedule_ == Schedule::kLazy)) continue;
    const auto rank = schedule_ == Schedule::kSeeded ? std::pair(false, Scramble(++random_))
                                                     : std::pair(!needed, task->number);
    if (!best || rank > best_rank) {
      best = task;
      best_rank = rank;
    }
  }
  return best;
}

void Scheduler::Finish(const TaskPointer& task) {
  task->done = true;
  ++finished_;
  std::erase(ready_, task);
  for (const TaskPointer& next : task->after) {
    if (--next->unfinished_before == 0) ready_.push_back(next);
  }
  if (task->work.lane) task->work.lane->pop_front();
  task->work = {};
  task->before.clear();
  task->after.clear();
}

bool Scheduler::Advance(const TaskPointer& target) {
  if (!target || target->done) return true;
  ++pass_;
  MarkNeeded(*target);
  const Memory::Access access(TheProcess().memory);
  while (!target->done) {
    const TaskPointer task = PickReady();
    if (!task) break;
    if (!task->work.step || task->work.step()) {
      Finish(task);
    } else {
      task->skipped_in = pass_;
    }
  }
  return target->done;
}

}  // namespace coppice::stand_in
