#include "dist/transport/mpi_transport.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <map>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "dist/rendezvous/socket.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {
namespace {

using namespace std::chrono_literals;

// MPI moves data only while it is polled, but polling takes a core from the compute threads.
constexpr auto kTimeToSpin = 200us;
constexpr auto kNap = 50us;
// A rank that has done its part may leave while the others finish theirs.
constexpr auto kTimeAfterLeaving = 10s;

std::string describe(const char* call, int result) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  return fmt::format("{}: {}. To do without MPI, use --transport tcp.", call, text.data());
}

void check(const char* call, int result) {
  if (result != MPI_SUCCESS) fail(describe(call, result));
}

// The library's one life in this process.
class Library {
 public:
  static Library& started() {
    static Library library;
    return library;
  }

  // After this, MPI holds requests that will never end, and pointers to memory that is freed.
  void abandon() { is_sound_ = false; }
  bool is_sound() const { return is_sound_; }

 private:
  Library() {
    int is_started = 0;
    int level = 0;
    MPI_Initialized(&is_started);
    if (is_started == 0) {
      check("MPI_Init_thread", MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
      on_exit(finish, this);
    }
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_SERIALIZED) {
      fail("this MPI cannot be called from a second thread. Use --transport tcp.");
    }
  }

  // MPI_Finalize waits for every rank. After a failure some never come, and mpirun ends the rest.
  static void finish(int status, void* library) {
    const bool is_orderly = status == 0 || status > kExitBySignal;
    if (is_orderly && static_cast<Library*>(library)->is_sound()) MPI_Finalize();
  }

  std::atomic<bool> is_sound_ = true;
};

int as_count(int64_t count) {
  if (count > INT_MAX) {
    fail_fmt("MPI counts to {}, and a collective needs {}. Split the tensor.", with_commas(INT_MAX),
             with_commas(count));
  }
  return static_cast<int>(count);
}

// Whatever is only moved goes as integers of its width.
MPI_Datatype moved_type(DType dtype) {
  switch (size_of(dtype)) {
    case 1: return MPI_UINT8_T;
    case 2: return MPI_UINT16_T;
    case 4: return MPI_UINT32_T;
    default: return MPI_UINT64_T;
  }
}

MPI_Datatype summed_type(DType dtype) {
  switch (dtype) {
    case DType::kInt64: return MPI_INT64_T;
    case DType::kFloat32: return MPI_FLOAT;
    case DType::kFloat64: return MPI_DOUBLE;
    default: fail_fmt("MPI: cannot sum {}. Convert it to {}.", dtype, accumulator_of(dtype));
  }
}

// Every call is a non-blocking one, so that the control channel can end the wait for it.
class Communicator final : public MpiTransport {
 public:
  Communicator(Runtime& runtime, ControlChannel& control)
      : MpiTransport(control),
        stream_(runtime.stream(StreamRole::kCommunication)),
        control_(control),
        entry_(runtime.ledger().enter(Resource::kHandles)) {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank != control.rank() || size != control.size()) {
      refuse_fmt(
          "MPI takes rank {} of {} for rank {} of {}. Start the job with the mpirun of the MPI "
          "that it was built with, or with `srun --mpi=pmix`; or use --transport tcp.",
          control.rank(), control.size(), rank, size);
    }
    check("MPI_Comm_dup", MPI_Comm_dup(MPI_COMM_WORLD, &world_));
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN);
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override {
    if (!messages_.empty()) library_.abandon();
    if (library_.is_sound()) MPI_Comm_free(&world_);
  }

  size_t try_send(std::span<const std::byte> bytes, int to) override {
    return try_message("MPI_Isend", bytes.size(), to, true, [&](int count, MPI_Request* request) {
      return MPI_Isend(bytes.data(), count, MPI_BYTE, to, 0, world_, request);
    });
  }

  size_t try_receive(std::span<std::byte> bytes, int from) override {
    return try_message("MPI_Irecv", bytes.size(), from, false,
                       [&](int count, MPI_Request* request) {
                         return MPI_Irecv(bytes.data(), count, MPI_BYTE, from, 0, world_, request);
                       });
  }

  void all_reduce(const View& data) override {
    queue("MPI_Iallreduce", data, [=, this](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, data.data, as_count(data.count()),
                            summed_type(data.dtype), MPI_SUM, world_, request);
    });
  }

  void reduce_scatter(const View& data) override {
    queue("MPI_Ireduce_scatter_block", data, [=, this](MPI_Request* request) {
      return MPI_Ireduce_scatter_block(MPI_IN_PLACE, data.data, chunk_count(data),
                                       summed_type(data.dtype), MPI_SUM, world_, request);
    });
    // MPI leaves each rank's sum in the first chunk.
    const size_t bytes = static_cast<size_t>(chunk_count(data)) * size_of(data.dtype);
    if (bytes == 0 || control_.rank() == 0) return;
    stream_.submit([first = data.as<std::byte>(), bytes, rank = control_.rank()](Backend&) {
      std::memcpy(first + rank * bytes, first, bytes);
    });
  }

  void all_gather(const View& data) override {
    queue("MPI_Iallgather", data, [=, this](MPI_Request* request) {
      return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data.data, chunk_count(data),
                            moved_type(data.dtype), world_, request);
    });
  }

  void broadcast(const View& data, int root) override {
    queue("MPI_Ibcast", data, [=, this](MPI_Request* request) {
      return MPI_Ibcast(data.data, as_count(data.count()), moved_type(data.dtype), root, world_,
                        request);
    });
  }

 private:
  using Start = std::function<int(MPI_Request*)>;

  struct Message {
    MPI_Request request = MPI_REQUEST_NULL;
    Clock::time_point peer_present = Clock::now();
  };

  // Starts a message unless it is under way. Its bytes count as moved only once all of them are.
  size_t try_message(const char* call, size_t bytes, int peer, bool is_send,
                     const std::function<int(int, MPI_Request*)>& start) {
    const auto count = static_cast<int>(std::min<size_t>(bytes, INT_MAX));
    const auto [place, is_new] = messages_.try_emplace({peer, is_send});
    Message& message = place->second;
    if (is_new) {
      last_start_ = Clock::now();
      require(call, start(count, &message.request));
    }
    int is_done = 0;
    require(call, MPI_Test(&message.request, &is_done, MPI_STATUS_IGNORE));
    if (is_done != 0) {
      messages_.erase(place);
      return count;
    }
    if (!control_.has_left(peer)) message.peer_present = Clock::now();
    if (Clock::now() - message.peer_present > kTimeAfterLeaving) control_.lose(peer);
    return 0;
  }

  bool await(int /*to*/, int /*from*/) override {
    if (Clock::now() - last_start_ <= kTimeToSpin) return true;
    std::this_thread::sleep_for(kNap);
    return false;
  }

  int chunk_count(const View& data) const { return as_count(data.count() / control_.size()); }

  void queue(const char* call, const View& data, Start start) {
    if (data.count() == 0) return;
    stream_.submit([this, call, start = std::move(start)](Backend&) {
      try {
        MPI_Request request = MPI_REQUEST_NULL;
        require(call, start(&request));
        complete(call, request, (control_.rank() + 1) % control_.size());
      } catch (...) {
        library_.abandon();
        throw;
      }
    });
  }

  void require(const char* call, int result) {
    if (result != MPI_SUCCESS) control_.give_up_or_blame(describe(call, result));
  }

  void complete(const char* call, MPI_Request& request, int peer) {
    const Clock::time_point began = Clock::now();
    Clock::time_point checked = began;
    Clock::time_point all_present = began;
    while (true) {
      int is_done = 0;
      require(call, MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
      if (is_done != 0) return;
      const Clock::time_point now = Clock::now();
      if (now - began > kTimeToSpin) std::this_thread::sleep_for(kNap);
      if (now - checked < ControlChannel::kCheckInterval) continue;
      checked = now;
      control_.check(peer, began);
      int absent = 0;
      while (absent < control_.size() && !control_.has_left(absent)) ++absent;
      if (absent == control_.size()) all_present = now;
      if (now - all_present > kTimeAfterLeaving) control_.lose(absent);
    }
  }

  Library& library_ = Library::started();
  Stream& stream_;
  ControlChannel& control_;
  Ledger::Entry entry_;
  MPI_Comm world_ = MPI_COMM_NULL;
  std::map<std::pair<int, bool>, Message> messages_;  // By peer and direction.
  Clock::time_point last_start_;
};

}  // namespace

std::unique_ptr<MpiTransport> make_mpi_transport(Runtime& runtime, ControlChannel& control) {
  return std::make_unique<Communicator>(runtime, control);
}

std::string ask_mpi_for_address(const Membership& membership) {
  Library::started();
  Endpoint host{choose_address(list_interfaces(), membership.interface)};
  check("MPI_Bcast", MPI_Bcast(&host.address, 1, MPI_UINT32_T, 0, MPI_COMM_WORLD));
  return host.host();
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

}  // namespace coppice::dist
