#include "tensor/backend/host_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "tensor/backend/worker_queue.h"

namespace coppice {
namespace {

using Action = std::function<void()>;

class HostRecording final : public Recording {
 public:
  void add(Action action) { actions_.push_back(std::move(action)); }
  void replay() override {
    for (const Action& action : actions_) action();
  }

 private:
  std::vector<Action> actions_;
};

// A count of tasks on a worker queue. Work on the calling thread is done by the time it is marked.
class HostEvent final : public Event {
 public:
  void mark(const std::shared_ptr<WorkerQueue>& queue) {
    queue_ = queue;
    count_ = queue ? queue->pushed() : 0;
  }
  void synchronize() override {
    if (const auto queue = queue_.lock()) queue->wait_for(count_);
  }

 private:
  std::weak_ptr<WorkerQueue> queue_;
  int64_t count_ = 0;
};

class HostStream final : public Stream {
 public:
  // Without a queue, tasks run on the calling thread. `recording` is the device's.
  HostStream(Backend backend, std::shared_ptr<WorkerQueue> queue,
             const std::unique_ptr<HostRecording>& recording)
      : backend_(std::move(backend)), queue_(std::move(queue)), recording_(recording) {}

  void submit(Task task) override {
    do_or_record([this, task = std::move(task)] {
      if (queue_) {
        queue_->push([this, task] { task(backend_); });
      } else {
        task(backend_);
      }
    });
  }
  void upload(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) submit([=](Backend&) { std::memcpy(to, from, bytes); });
  }
  void download(void* to, const void* from, int64_t bytes) override { upload(to, from, bytes); }
  void record(const std::shared_ptr<Event>& event) override {
    do_or_record([this, event] { static_cast<HostEvent&>(*event).mark(queue_); });
  }
  void wait(const std::shared_ptr<Event>& event) override {
    // The only queue is in order with itself, and the calling thread's work is already done.
    if (!queue_) do_or_record([event] { event->synchronize(); });
  }
  void synchronize() override {
    if (queue_) queue_->wait_for(queue_->pushed());
  }

 private:
  template <class Callable>
  void do_or_record(Callable action) {
    if (recording_) {
      recording_->add(std::move(action));
    } else {
      action();
    }
  }

  Backend backend_;
  std::shared_ptr<WorkerQueue> queue_;  // After the back end, which its tasks use.
  const std::unique_ptr<HostRecording>& recording_;
};

class HostDevice final : public Device {
 public:
  HostDevice(Ledger ledger, std::string name, std::function<Backend(StreamRole)> make_backend)
      : ledger_(std::move(ledger)),
        name_(std::move(name)),
        make_backend_(std::move(make_backend)),
        compute_(make_backend_(StreamRole::kCompute), nullptr, recording_) {}

  std::string name() const override { return name_; }
  bool is_host() const override { return true; }

  void* allocate(MemoryKind, int64_t bytes) override {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    madvise(memory, bytes, MADV_HUGEPAGE);  // Only a hint: it saves TLB misses where it is taken.
    return memory;
  }
  void free(MemoryKind, void* memory, int64_t bytes) noexcept override { munmap(memory, bytes); }
  int64_t memory_limit() const override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

  Stream& stream(StreamRole role) override {
    if (role != StreamRole::kCommunication) return compute_;
    if (!communication_) {
      communication_.emplace(make_backend_(role),
                             std::make_shared<WorkerQueue>(ledger_, "communication"), recording_);
    }
    return *communication_;
  }
  std::shared_ptr<Event> make_event() override { return std::make_shared<HostEvent>(); }
  void synchronize() override {
    if (communication_) communication_->synchronize();
  }

  void begin_recording() override { recording_ = std::make_unique<HostRecording>(); }
  std::unique_ptr<Recording> end_recording() override { return std::move(recording_); }

 private:
  Ledger ledger_;
  std::string name_;
  std::function<Backend(StreamRole)> make_backend_;
  std::unique_ptr<HostRecording> recording_;
  HostStream compute_;
  std::optional<HostStream> communication_;
};

}  // namespace

std::unique_ptr<Device> make_host_device(const Ledger& ledger, std::string name,
                                         std::function<Backend(StreamRole)> make_backend) {
  return std::make_unique<HostDevice>(ledger, std::move(name), std::move(make_backend));
}

}  // namespace coppice
