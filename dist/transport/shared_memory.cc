#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"
#include "dist/system/process_id.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/host_transport.h"

namespace coppice::dist {
namespace {

// Zeroed memory that every rank on one machine maps. It is a memfd: it has no name to leave behind,
// ends with the last rank however that dies, and is not limited by the size of /dev/shm.
//
// What goes wrong is kept as trouble() and not thrown, so that the ranks can choose another way.
class SharedSegment {
 public:
  static constexpr const char* kElsewhere = "rank 0 is on another machine or in another container";

  // All the team calls this together.
  SharedSegment(ControlChannel& control, const Team& team, size_t bytes, const Ledger& ledger);
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;
  ~SharedSegment();

  // Empty, or what first failed: "rank 1 cannot reserve 1 MiB: ...".
  const std::string& trouble() const { return trouble_; }
  std::byte* data() const { return memory_; }
  // Gives a range its pages. Call it before the first touch, where a lack of them would be SIGBUS.
  void reserve(size_t offset, size_t bytes);

 private:
  void create(const Ledger& ledger);
  void open(const std::string& locator, const Ledger& ledger);
  void map(const Ledger& ledger);
  void note(const std::string& action, const std::string& cause);

  int rank_;
  size_t bytes_;
  Descriptor file_;
  std::byte* memory_ = nullptr;
  Ledger::Entry entry_;
  std::string trouble_;
};

// The same for processes that share a running kernel, process numbers and a network.
std::string machine_identity() {
  std::error_code ignored;
  return fmt::format("{}{}{}", boot_id(),
                     std::filesystem::read_symlink("/proc/self/ns/pid", ignored),
                     std::filesystem::read_symlink("/proc/self/ns/net", ignored));
}

// "PATH INODE MACHINE". The inode guards against a path that means another file to another process.
std::string locator_of(const std::string& path, const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return fmt::format("{} {} {}", path, status.st_ino, machine_identity());
}

// In a PID namespace, /proc may know this process by another number than getpid().
std::string path_in_proc(const Descriptor& file) {
  char process[32] = {};
  const bool has_proc = readlink("/proc/self", process, sizeof process - 1) > 0;
  return fmt::format("/proc/{}/fd/{}", has_proc ? process : std::to_string(getpid()), file.get());
}

SharedSegment::SharedSegment(ControlChannel& control, const Team& team, size_t bytes,
                             const Ledger& ledger)
    : rank_(control.rank()), bytes_(bytes) {
  if (team.place == 0) {
    create(ledger);
    control.gather(team, locator_of(path_in_proc(file_), file_));
  } else {
    open(control.gather(team, "").front(), ledger);
  }
  control.gather(team, "");  // The first rank must stay until all have opened its file.
  if (trouble_.empty()) map(ledger);
}

SharedSegment::~SharedSegment() {
  if (memory_ != nullptr) munmap(memory_, bytes_);
}

void SharedSegment::reserve(size_t offset, size_t bytes) {
  int error = trouble_.empty() ? EINTR : 0;
  while (error == EINTR) error = posix_fallocate(file_.get(), offset, bytes);
  if (error == 0) return;
  const int64_t free = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  note("reserve " + readable_bytes(bytes),
       fmt::format("{}, with {} of memory free", system_message(error), readable_bytes(free)));
}

void SharedSegment::create(const Ledger& ledger) {
  // Going over this limit would be a signal, and not an error.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes_) {
    return note("create " + readable_bytes(bytes_),
                "`ulimit -f` allows only " + readable_bytes(limit.rlim_cur));
  }
  file_ = Descriptor(memfd_create("coppice-ranks", MFD_CLOEXEC), ledger);
  if (!file_.is_open() || ftruncate(file_.get(), bytes_) != 0) {
    note("create " + readable_bytes(bytes_), system_message(errno));
    file_ = {};
  }
}

void SharedSegment::open(const std::string& locator, const Ledger& ledger) {
  const std::string path = locator.substr(0, locator.find(' '));
  if (!locator.ends_with(' ' + machine_identity())) return note("open " + path, kElsewhere);
  file_ = Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC), ledger);
  if (!file_.is_open()) return note("open " + path, system_message(errno));
  if (locator_of(path, file_) != locator) note("open " + path, kElsewhere);
}

void SharedSegment::map(const Ledger& ledger) {
  void* memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory == MAP_FAILED) return note("map " + readable_bytes(bytes_), system_message(errno));
  memory_ = static_cast<std::byte*>(memory);
  entry_ = ledger.enter(Resource::kMappings);
}

void SharedSegment::note(const std::string& action, const std::string& cause) {
  trouble_ = fmt::format("rank {} cannot {}: {}", rank_, action, cause);
}

constexpr size_t kCacheLine = 64;
constexpr size_t kPageBytes = 4096;
constexpr size_t kPipeBytes = size_t{1} << 20;
// Smaller than the pipe, so that the reader starts while the writer goes on.
constexpr size_t kPieceBytes = size_t{256} << 10;

// A futex for each rank, to sleep on.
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
  // The Mailbox: the writer's last two numbers, since it may be one ahead. Each ends in a byte of
  // its count. They share a cache line with `written`, so one miss fetches both.
  std::array<std::atomic<uint64_t>, 2> slots;
  alignas(kCacheLine) std::atomic<uint64_t> read;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free, "a lock would not span processes");

std::string refusal(const std::string& trouble) {
  return fmt::format(
      "shared memory: {}. Use --transport tcp. A larger --shm-size would not help, since this "
      "memory is not in /dev/shm.",
      trouble);
}

// The segment holds the doorbells, then the pipes, then their buffers. A buffer takes memory only
// as far as it has been used, so a ring of N ranks pays for N of them.
class SharedMemoryTransport final : public HostTransport, public Mailbox {
 public:
  SharedMemoryTransport(ControlChannel& control, const Team& team, const Ledger& ledger)
      : HostTransport(control),
        rank_(control.rank()),
        first_(team.ranks.front()),
        size_(team.size()),
        outlets_(size_),
        pipes_offset_(size_ * sizeof(Doorbell)),
        buffers_offset_((pipes_offset_ + size_ * size_ * sizeof(Pipe) + kPageBytes - 1) /
                        kPageBytes * kPageBytes),
        segment_(control, team, buffers_offset_ + size_ * size_ * kPipeBytes, ledger) {
    segment_.reserve(0, pipes_offset_);
    segment_.reserve(pipes_offset_ + pair(rank_, first_) * sizeof(Pipe), size_ * sizeof(Pipe));
    reserve(team.neighbour(1), kPipeBytes);  // The ring's.
  }

  ~SharedMemoryTransport() override { control().use(nullptr); }

  // All the team calls this together, and gets the same: empty if every one of them is ready.
  std::string agree_on_trouble(const Team& team) {
    for (const std::string& trouble : control().gather(team, segment_.trouble())) {
      if (!trouble.empty()) return trouble;
    }
    if (team.size() == control().size()) control().use(this);
    return "";
  }

 private:
  // What only the writer of a pipe needs to know. Reading a count that the other end has changed
  // costs a cache miss, so it is done only when the last one no longer leaves room.
  struct Outlet {
    uint64_t written = 0;
    uint64_t known_read = 0;
    size_t reserved = 0;
    uint8_t numbers_put = 0;  // Modulo 256.
  };

  size_t try_send(std::span<const std::byte> bytes, int to) override {
    if (control().has_left(to)) control().lose(to);
    Pipe& pipe = pipe_between(rank_, to);
    Outlet& outlet = outlet_to(to);
    const size_t at = outlet.written % kPipeBytes;
    const size_t wanted = std::min({bytes.size(), kPipeBytes - at, kPieceBytes});
    const auto room = [&] { return kPipeBytes - (outlet.written - outlet.known_read); };
    if (room() < wanted) outlet.known_read = pipe.read;
    const size_t count = std::min(wanted, room());
    if (count == 0) return 0;
    if (at + count > outlet.reserved) {
      reserve(to, std::bit_ceil(at + count));
      if (!segment_.trouble().empty()) control().give_up(refusal(segment_.trouble()));
    }
    std::memcpy(buffer(rank_, to) + at, bytes.data(), count);
    pipe.written = outlet.written += count;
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
    std::memcpy(bytes.data(), buffer(from, rank_) + at, count);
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

  void put(int peer, uint64_t number) override {
    const uint8_t count = ++outlet_to(peer).numbers_put;
    pipe_between(rank_, peer).slots[count % 2] = number << 8 | count;
    doorbell(peer).ring();
  }

  std::optional<uint64_t> peek(int peer) override {
    const uint8_t count = outlet_to(peer).numbers_put;
    const uint64_t slot = pipe_between(peer, rank_).slots[count % 2];
    if (static_cast<uint8_t>(slot) != count) return std::nullopt;
    return slot >> 8;
  }

  bool await_number(int peer) override {
    return doorbell(rank_).await([&] { return peek(peer).has_value(); });
  }

  void reserve(int to, size_t bytes) {
    segment_.reserve(buffers_offset_ + pair(rank_, to) * kPipeBytes, bytes);
    outlet_to(to).reserved = bytes;
  }

  size_t pair(int from, int to) const { return (from - first_) * size_ + (to - first_); }
  Outlet& outlet_to(int peer) { return outlets_[peer - first_]; }
  Doorbell& doorbell(int rank) const {
    return reinterpret_cast<Doorbell*>(segment_.data())[rank - first_];
  }
  Pipe& pipe_between(int from, int to) const {
    return reinterpret_cast<Pipe*>(segment_.data() + pipes_offset_)[pair(from, to)];
  }
  std::byte* buffer(int from, int to) const {
    return segment_.data() + buffers_offset_ + pair(from, to) * kPipeBytes;
  }

  const int rank_;
  const int first_;  // The lowest rank that shares the segment.
  const size_t size_;
  std::vector<Outlet> outlets_;
  const size_t pipes_offset_;
  const size_t buffers_offset_;
  SharedSegment segment_;
};

}  // namespace

std::unique_ptr<HostTransport> make_shared_memory_transport(ControlChannel& control,
                                                            const Ledger& ledger) {
  auto transport = std::make_unique<SharedMemoryTransport>(control, *control.everyone(), ledger);
  if (const std::string trouble = transport->agree_on_trouble(*control.everyone());
      !trouble.empty()) {
    fail(refusal(trouble));
  }
  return transport;
}

std::unique_ptr<HostTransport> try_shared_memory_transport(ControlChannel& control,
                                                           const Team& team, const Ledger& ledger) {
  auto transport = std::make_unique<SharedMemoryTransport>(control, team, ledger);
  const std::string trouble = transport->agree_on_trouble(team);
  if (trouble.empty()) return transport;
  if (team.place == 0 && !trouble.ends_with(SharedSegment::kElsewhere)) {
    std::fprintf(stderr, "coppice: using TCP in place of shared memory, because %s.\n",
                 trouble.c_str());
  }
  return nullptr;
}

}  // namespace coppice::dist
