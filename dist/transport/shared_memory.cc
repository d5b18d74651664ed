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

  // All ranks call this together.
  SharedSegment(ControlChannel& control, size_t bytes, const Ledger& ledger);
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

SharedSegment::SharedSegment(ControlChannel& control, size_t bytes, const Ledger& ledger)
    : rank_(control.rank()), bytes_(bytes) {
  if (rank_ == 0) {
    create(ledger);
    control.gather(locator_of(path_in_proc(file_), file_));
  } else {
    open(control.gather("").front(), ledger);
  }
  control.gather("");  // Rank 0 must stay until all have opened its file.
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
  alignas(kCacheLine) std::atomic<uint64_t> read;
  // The Mailbox: the writer's last two numbers, since it may be one ahead. Each ends in a byte of
  // its count.
  alignas(kCacheLine) std::array<std::atomic<uint64_t>, 2> slots;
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
class SharedMemoryTransport final : public HostTransport, public Mailbox {
 public:
  SharedMemoryTransport(ControlChannel& control, const Ledger& ledger)
      : HostTransport(control),
        rank_(control.rank()),
        world_size_(control.size()),
        numbers_put_(world_size_),
        pipes_offset_(world_size_ * sizeof(Doorbell)),
        buffers_offset_(pipes_offset_ + world_size_ * world_size_ * sizeof(Pipe)),
        segment_(control, buffers_offset_ + world_size_ * world_size_ * kPipeBytes, ledger) {
    segment_.reserve(0, buffers_offset_);
    segment_.reserve(buffer_offset(rank_, (rank_ + 1) % world_size_), kPipeBytes);  // The ring's.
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

  void put(int peer, uint64_t number) override {
    const uint8_t count = ++numbers_put_[peer];
    pipe_between(rank_, peer).slots[count % 2] = number << 8 | count;
    doorbell(peer).ring();
  }

  std::optional<uint64_t> peek(int peer) override {
    const uint64_t slot = pipe_between(peer, rank_).slots[numbers_put_[peer] % 2];
    if (static_cast<uint8_t>(slot) != numbers_put_[peer]) return std::nullopt;
    return slot >> 8;
  }

  bool await_number(int peer) override {
    return doorbell(rank_).await([&] { return peek(peer).has_value(); });
  }

  Doorbell& doorbell(int rank) const { return reinterpret_cast<Doorbell*>(segment_.data())[rank]; }
  Pipe& pipe_between(int from, int to) const {
    return reinterpret_cast<Pipe*>(segment_.data() + pipes_offset_)[from * world_size_ + to];
  }
  size_t buffer_offset(int from, int to) const {
    return buffers_offset_ + (from * world_size_ + to) * kPipeBytes;
  }

  const int rank_;
  const size_t world_size_;
  std::vector<uint8_t> numbers_put_;  // For each peer, modulo 256.
  const size_t pipes_offset_;
  const size_t buffers_offset_;
  SharedSegment segment_;
};

}  // namespace

std::unique_ptr<HostTransport> make_shared_memory_transport(ControlChannel& control,
                                                            const Ledger& ledger) {
  auto transport = std::make_unique<SharedMemoryTransport>(control, ledger);
  if (const std::string trouble = transport->agree_on_trouble(); !trouble.empty()) {
    fail(refusal(trouble));
  }
  return transport;
}

std::unique_ptr<HostTransport> try_shared_memory_transport(ControlChannel& control,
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
