#include "dist/transport/nccl_communicator.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "dist/transport/last_deadline.h"
#include "tensor/cuda/interop.h"

namespace coppice::dist {
namespace {

// Queueing takes microseconds, and so is worth spinning for. Connecting takes seconds.
constexpr std::chrono::milliseconds kSpinTime{1};
constexpr std::chrono::microseconds kNap{100};
constexpr std::chrono::seconds kLongestAbort{30};

// As NCCL tells machines apart: containers on different ones may share a host name.
std::string machine_identity() {
  if (const char* chosen = std::getenv("NCCL_HOSTID")) return chosen;
  utsname system{};
  uname(&system);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return fmt::format("{}, boot {}", system.nodename, boot);
}

}  // namespace

NcclCommunicator::NcclCommunicator(Runtime& runtime, ControlChannel& control)
    : link_(runtime.link()), ledger_(runtime.ledger()), control_(control) {}

NcclCommunicator::~NcclCommunicator() {
  control_.watch(nullptr);
  abort();
  handle_.abandon();  // Still there only in the middle of a capture, when ending it would hang.
}

void NcclCommunicator::join() {
  refuse_shared_gpus();
  const ncclUniqueId id = share_id();
  // NCCL binds the communicator to the current device, which submit() sets.
  runtime().stream(StreamRole::kCommunication).submit([&](Backend&) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t native = nullptr;
    const ncclResult_t result =
        ncclCommInitRankConfig(&native, control_.size(), id, control_.rank(), &config);
    handle_ = {native, ledger_.enter(Resource::kHandles)};
    complete(result, "ncclCommInitRankConfig");
  });
  health_watch_ = cuda::watch_health(runtime().device(),
                                     [this](Clock::time_point since) { check_health(since); });
  control_.watch([this] { return handle_ ? trouble_in(state(), "NCCL") : ""; });
}

// NCCL refuses them too, but only as "invalid usage".
void NcclCommunicator::refuse_shared_gpus() {
  const std::vector<std::string> gpus = control_.gather(
      fmt::format("{} of {}", cuda::pci_bus_id_of(runtime().device()), machine_identity()));
  for (int rank = 1; rank < control_.size(); ++rank) {
    const auto first = std::ranges::find(gpus, gpus[rank]) - gpus.begin();
    if (first == rank) continue;
    refuse_fmt(
        "ranks {} and {} are on the same GPU ({}). NCCL needs a GPU for each rank: use fewer "
        "ranks, or more devices.",
        first, rank, gpus[rank]);
  }
}

ncclUniqueId NcclCommunicator::share_id() {
  ncclUniqueId id{};
  if (control_.rank() == 0) require(ncclGetUniqueId(&id), "ncclGetUniqueId");
  control_.gather({id.internal, sizeof id.internal}).front().copy(id.internal, sizeof id.internal);
  return id;
}

void NcclCommunicator::announce(const std::string& collective) {
  control_.throw_if_failed();
  if (!runtime().is_capturing()) return control_.agree_on(collective);
  // Named apart, because NCCL lets a replay meet only other replays.
  cuda::before_each_replay(runtime().device(), this, [this, replayed = "replayed " + collective] {
    control_.agree_on(replayed);
  });
}

void NcclCommunicator::announce(std::vector<ControlChannel::Transfer> transfers) {
  control_.throw_if_failed();
  if (!runtime().is_capturing()) return control_.agree_on(transfers);
  for (ControlChannel::Transfer& transfer : transfers) transfer.text.insert(0, "a replay of ");
  cuda::before_each_replay(runtime().device(), this,
                           [this, transfers] { control_.agree_on(transfers); });
}

void NcclCommunicator::queue(Stream& stream, const char* name, const Call& call) {
  stream.submit(
      [&](Backend&) { complete(call(handle_.get(), cuda::native_stream(stream)), name); });
}

std::string NcclCommunicator::trouble_in(ncclResult_t result, const char* name) const {
  if (result == ncclSuccess || result == ncclInProgress) return "";
  const std::string detail = ncclGetLastError(handle_.get());
  // "Or before", because the host runs ahead of the device.
  return fmt::format(
      "{} failed on rank {} in or before {}: {}{}. Set NCCL_DEBUG=WARN to learn more.", name,
      control_.rank(), control_.activity(), ncclGetErrorString(result),
      detail.empty() ? "" : " (" + detail + ')');
}

void NcclCommunicator::require(ncclResult_t result, const char* name) {
  const std::string trouble = trouble_in(result, name);
  if (trouble.empty()) return;
  if (peers_may_leave_) control_.give_up(trouble);
  control_.give_up_or_blame(trouble);
}

// Until a non-blocking call is complete, its work may not be on the stream, and the communicator
// takes no other call.
void NcclCommunicator::complete(ncclResult_t result, const char* name) {
  require(result, name);
  const Clock::time_point began = Clock::now();
  while ((result = state()) == ncclInProgress) {
    const Clock::duration waited = Clock::now() - began;
    if (waited < kSpinTime) {
      std::this_thread::yield();
      continue;
    }
    if (!peers_may_leave_) control_.require_all_present();
    if (waited > control_.timeout()) {
      control_.give_up(
          fmt::format("rank {} waited {} for {} in {}. Set NCCL_DEBUG=INFO to see why.",
                      control_.rank(), in_seconds(control_.timeout()), name, control_.activity()));
    }
    std::this_thread::sleep_for(kNap);
  }
  require(result, name);
}

ncclResult_t NcclCommunicator::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(handle_.get(), &state);
  return result == ncclSuccess ? state : result;
}

void NcclCommunicator::check_health(Clock::time_point waiting_since) {
  if (!handle_) return;
  if (control_.has_failed()) return abort();  // It has been thrown once, which is enough.
  try {
    control_.require_all_present();
    require(state(), "NCCL");
    if (Clock::now() - waiting_since > control_.timeout() &&
        cuda::is_busy(runtime().stream(StreamRole::kCommunication))) {
      control_.give_up(
          fmt::format("rank {} waited {} for its GPU to get through {}. Some rank's GPU is stuck "
                      "or its process is stopped; if it is only slow, raise the timeout.",
                      control_.rank(), in_seconds(control_.timeout()), control_.activity()));
    }
  } catch (...) {
    abort();
    throw;
  }
}

// Every way to end a communicator waits until the graphs that captured it are gone.
void NcclCommunicator::destroy_graphs(const std::string& reason) const {
  if (link_->is_open()) cuda::destroy_graphs_of(runtime().device(), this, reason);
}

void NcclCommunicator::close() {
  if (control_.has_failed()) return abort();
  control_.agree_on("close");
  peers_may_leave_ = true;
  destroy_graphs("its ProcessGroup closed");
  complete(ncclCommFinalize(handle_.get()), "ncclCommFinalize");
  const ncclResult_t result = ncclCommDestroy(handle_.get());
  handle_.abandon();
  handle_ = {};
  require(result, "ncclCommDestroy");
}

void NcclCommunicator::abort() noexcept {
  // A graph in the making cannot be destroyed. The next host wait comes back here.
  if (!handle_ || (link_->is_open() && runtime().is_capturing())) return;
  close_quietly([this] {
    const std::string cause = control_.failure_text();
    const LastDeadline deadline(ledger_, kLongestAbort,
                                fmt::format("{}{}rank {} ends by force: ncclCommAbort has not "
                                            "returned after {}. See what nvidia-smi says.",
                                            cause, cause.empty() ? "" : "\ncoppice: ",
                                            control_.rank(), in_seconds(kLongestAbort)));
    destroy_graphs(cause.empty() ? "its ProcessGroup closed" : "its ProcessGroup failed: " + cause);
    handle_ = {};
  });
}

}  // namespace coppice::dist
