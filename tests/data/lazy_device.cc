#include "tests/data/lazy_device.h"

#include <cstring>
#include <deque>
#include <utility>

#include "base/error.h"
#include "tensor/reference/reference.h"

namespace coppice::test {
namespace {

class Backlog {
 public:
  void push(std::function<void()> action) { actions_.push_back(std::move(action)); }
  int64_t pushed() const { return started_ + std::ssize(actions_); }
  void run_until(int64_t count) {
    while (started_ < count) {
      const std::function<void()> action = std::move(actions_.front());
      actions_.pop_front();
      ++started_;
      action();
    }
  }

 private:
  std::deque<std::function<void()>> actions_;
  int64_t started_ = 0;
};

struct LazyEvent final : Event {
  void synchronize() override {
    if (backlog != nullptr) backlog->run_until(count);
  }

  Backlog* backlog = nullptr;
  int64_t count = 0;
};

class LazyStream final : public Stream {
 public:
  explicit LazyStream(Stream& eager) : eager_(eager) {}

  void submit(Task task) override {
    backlog_.push([this, task = std::move(task)] { eager_.submit(task); });
  }
  void upload(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) backlog_.push([=] { std::memcpy(to, from, bytes); });
  }
  void download(void* to, const void* from, int64_t bytes) override { upload(to, from, bytes); }
  void record(const std::shared_ptr<Event>& event) override {
    auto& mark = static_cast<LazyEvent&>(*event);
    mark.backlog = &backlog_;
    mark.count = backlog_.pushed();
  }
  void wait(const std::shared_ptr<Event>& event) override {
    backlog_.push([mark = static_cast<LazyEvent&>(*event)]() mutable { mark.synchronize(); });
  }
  void synchronize() override { backlog_.run_until(backlog_.pushed()); }

 private:
  Stream& eager_;
  Backlog backlog_;
};

class LazyDevice final : public Device {
 public:
  explicit LazyDevice(std::unique_ptr<Device> eager)
      : eager_(std::move(eager)),
        compute_(eager_->stream(StreamRole::kCompute)),
        copy_(eager_->stream(StreamRole::kCompute)) {}

  std::string name() const override { return "lazy"; }
  bool is_host() const override { return false; }
  void* allocate(MemoryKind kind, int64_t bytes) override { return eager_->allocate(kind, bytes); }
  void free(MemoryKind kind, void* memory, int64_t bytes) noexcept override {
    if (kind == MemoryKind::kDevice) synchronize();
    eager_->free(kind, memory, bytes);
  }
  int64_t memory_limit() const override { return eager_->memory_limit(); }

  Stream& stream(StreamRole role) override { return role == StreamRole::kCopy ? copy_ : compute_; }
  std::shared_ptr<Event> make_event() override { return std::make_shared<LazyEvent>(); }
  void synchronize() override {
    copy_.synchronize();
    compute_.synchronize();
  }

  void begin_recording() override { fail("the lazy device cannot record"); }
  std::unique_ptr<Recording> end_recording() override { return nullptr; }

 private:
  std::unique_ptr<Device> eager_;
  LazyStream compute_;
  LazyStream copy_;
};

}  // namespace

std::unique_ptr<Device> lazy_device(const Ledger& ledger) {
  return std::make_unique<LazyDevice>(reference_device()(ledger));
}

}  // namespace coppice::test
