#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dist/process_group.h"
#include "dist/ring.h"
#include "dist/transport/nccl_transport.h"
#include "dist/transport/studied_transport.h"

namespace coppice::dist {

// All that a group of several ranks owns, and the frame around each of its collectives.
// Once built, the control channel and the transport are used by one stream's tasks at a time.
class ProcessGroup::Connection : public std::enable_shared_from_this<Connection> {
 public:
  // What the ranks must agree on before any data moves: a collective, or else transfers.
  struct Announcement {
    std::string label;
    std::vector<ControlChannel::Transfer> transfers = {};
  };
  using Queue = std::function<void(const Wire&)>;

  Connection(Runtime& runtime, int rank, std::vector<Mesh> meshes, const Options& options);

  // Queues it on the communication stream, and keeps `tensors` alive until it is waited for.
  Work start(Announcement what, std::vector<Tensor> tensors, const Queue& queue);
  void wait(const std::shared_ptr<Event>& done, int64_t number);
  // The same as both. On a CPU it uses the calling thread, which saves two wake-ups.
  void run(Announcement what, std::vector<Tensor> tensors, const Queue& queue);
  std::vector<std::string> gather_text(const std::string& what, const std::string& text);

  void close();
  void cancel() noexcept;

 private:
  void announce(Stream& stream, Announcement what);
  void frame(const Wire& wire, Announcement what, const Queue& queue);
  Runtime& runtime() const { return link_->get("a ProcessGroup"); }
  Stream& background() const { return runtime().stream(StreamRole::kCommunication); }

  std::shared_ptr<const Runtime::Link> link_;
  Trace trace_;
  ControlChannel control_;
  std::unique_ptr<Transport> real_transport_;
  GpuTransport* gpu_ = nullptr;    // The transport, between GPUs.
  Collectives* native_ = nullptr;  // The transport, if its own collectives are used.
  std::optional<StudiedTransport> transport_;
  std::optional<Ring> background_ring_;
  std::optional<Ring> callers_ring_;  // Only on a CPU.
  int64_t started_ = 0;
  // By collective. The allocator must not reuse these until the compute stream has waited.
  std::map<int64_t, std::vector<Tensor>> in_use_;
};

}  // namespace coppice::dist
