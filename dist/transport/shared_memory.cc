#include "dist/transport/shared_memory.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "dist/transport/host_transport.h"
#include "dist/transport/shared_segment.h"

namespace coppice::dist {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kPipeBytes = size_t{1} << 20;
// Smaller than the pipe, so that the reader starts while the writer goes on.
constexpr size_t kPieceBytes = size_t{256} << 10;

// One for each rank, to sleep on.
struct alignas(kCacheLine) Doorbell {
  // Call it after the change that the rank may be waiting for.
  void ring() {
    if (!is_asleep) return;
    ++rings;
    syscall(SYS_futex, &rings, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }

  // Sleeps unless `is_ready`, and returns false if it does not ring soon.
  template <class Condition>
  bool await(Condition is_ready) {
    constexpr timespec kLimit{.tv_nsec =
                                  std::chrono::nanoseconds(ControlChannel::kCheckInterval).count()};
    // Both come before the last look, so that no change after that look is slept through.
    const uint32_t heard = rings;
    is_asleep = true;
    const bool was_ready = is_ready();
    if (!was_ready) syscall(SYS_futex, &rings, FUTEX_WAIT, heard, &kLimit, nullptr, 0);
    is_asleep = false;
    return was_ready || rings != heard;
  }

  std::atomic<uint32_t> rings;
  std::atomic<bool> is_asleep;
};

// The state of a circular buffer from one rank to another. Each end advances its own count.
struct Pipe {
  size_t filled() const { return written - read; }

  alignas(kCacheLine) std::atomic<uint64_t> written;
  alignas(kCacheLine) std::atomic<uint64_t> read;
  // The writer's last two notices, since it may be one ahead. Each ends in a byte of its count.
  alignas(kCacheLine) std::array<std::atomic<uint64_t>, 2> notices;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free, "a lock would not span processes");

std::string refusal(const std::string& trouble) {
  return fmt::format(
      "shared memory: {}. Use --transport tcp. A larger --shm-size would not help, since this "
      "memory is not in /dev/shm.",
      trouble);
}

// The segment holds the doorbells, then the pipes, then their buffers. A buffer takes no memory
// until it is used, so a ring of N ranks pays for N of them.
class SharedMemoryTransport final : public HostTransport, public Noticeboard {
 public:
  SharedMemoryTransport(ControlChannel& control, const Ledger& ledger)
      : HostTransport(control),
        rank_(control.rank()),
        size_(control.size()),
        pinned_(size_),
        pipes_offset_(size_ * sizeof(Doorbell)),
        buffers_offset_(pipes_offset_ + size_ * size_ * sizeof(Pipe)),
        segment_(control, buffers_offset_ + size_ * size_ * kPipeBytes, ledger) {
    segment_.reserve(0, buffers_offset_);
    segment_.reserve(buffer_offset(rank_, (rank_ + 1) % size_), kPipeBytes);  // The ring's.
  }

  ~SharedMemoryTransport() override { control().use(nullptr); }

  // All ranks call this together, and get the same: empty if every one of them is ready.
  std::string agree_on_trouble() {
    for (const std::string& trouble : control().gather(segment_.trouble())) {
      if (!trouble.empty()) return trouble;
    }
    control().use(this);
    return "";
  }

 private:
  size_t try_send(std::span<const std::byte> bytes, int to) override {
    if (control().has_left(to)) control().lose(to);
    Pipe& pipe = pipe_between(rank_, to);
    if (pipe.written == 0) {
      segment_.reserve(buffer_offset(rank_, to), kPipeBytes);
      if (!segment_.trouble().empty()) control().give_up(refusal(segment_.trouble()));
    }
    const size_t at = pipe.written % kPipeBytes;
    const size_t count =
        std::min({bytes.size(), kPipeBytes - pipe.filled(), kPipeBytes - at, kPieceBytes});
    if (count == 0) return 0;
    std::memcpy(segment_.data() + buffer_offset(rank_, to) + at, bytes.data(), count);
    pipe.written += count;
    doorbell(to).ring();
    return count;
  }

  size_t try_receive(std::span<std::byte> bytes, int from) override {
    Pipe& pipe = pipe_between(from, rank_);
    const size_t at = pipe.read % kPipeBytes;
    const size_t count = std::min({bytes.size(), pipe.filled(), kPipeBytes - at, kPieceBytes});
    if (count == 0) {
      // Its leaving was seen before this look at the pipe, so nothing more can come.
      if (control().has_left(from)) control().lose(from);
      return 0;
    }
    std::memcpy(bytes.data(), segment_.data() + buffer_offset(from, rank_) + at, count);
    pipe.read += count;
    doorbell(from).ring();
    return count;
  }

  bool await(int to, int from) override {
    return doorbell(rank_).await([&] {
      return (to != kNobody && pipe_between(rank_, to).filled() < kPipeBytes) ||
             (from != kNobody && pipe_between(from, rank_).filled() > 0);
    });
  }

  void pin(int peer, uint64_t number) override {
    const uint8_t count = ++pinned_[peer];
    pipe_between(rank_, peer).notices[count % 2] = number << 8 | count;
    doorbell(peer).ring();
  }

  std::optional<uint64_t> look(int peer) override {
    const uint64_t notice = pipe_between(peer, rank_).notices[pinned_[peer] % 2];
    if (static_cast<uint8_t>(notice) != pinned_[peer]) return std::nullopt;
    return notice >> 8;
  }

  bool await_notice(int peer) override {
    return doorbell(rank_).await([&] { return look(peer).has_value(); });
  }

  Doorbell& doorbell(int rank) const { return reinterpret_cast<Doorbell*>(segment_.data())[rank]; }
  Pipe& pipe_between(int from, int to) const {
    return reinterpret_cast<Pipe*>(segment_.data() + pipes_offset_)[from * size_ + to];
  }
  size_t buffer_offset(int from, int to) const {
    return buffers_offset_ + (from * size_ + to) * kPipeBytes;
  }

  const int rank_;
  const size_t size_;
  std::vector<uint8_t> pinned_;  // How many notices each peer has been left, modulo 256.
  const size_t pipes_offset_;
  const size_t buffers_offset_;
  SharedSegment segment_;
};

}  // namespace

std::unique_ptr<Transport> make_shared_memory_transport(ControlChannel& control,
                                                        const Ledger& ledger) {
  auto transport = std::make_unique<SharedMemoryTransport>(control, ledger);
  if (const std::string trouble = transport->agree_on_trouble(); !trouble.empty()) {
    fail(refusal(trouble));
  }
  return transport;
}

std::unique_ptr<Transport> try_shared_memory_transport(ControlChannel& control,
                                                       const Ledger& ledger) {
  auto transport = std::make_unique<SharedMemoryTransport>(control, ledger);
  const std::string trouble = transport->agree_on_trouble();
  if (trouble.empty()) return transport;
  if (control.rank() == 0 && !trouble.ends_with(SharedSegment::kElsewhere)) {
    std::fprintf(stderr, "coppice: using TCP in place of shared memory, because %s.\n",
                 trouble.c_str());
  }
  return nullptr;
}

}  // namespace coppice::dist
