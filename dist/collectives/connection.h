#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dist/collectives/custom_collective.h"
#include "dist/collectives/process_group.h"
#include "dist/collectives/ring.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/nccl_transport.h"
#include "dist/transport/options.h"
#include "dist/transport/transport.h"
#include "tensor/trace.h"

namespace coppice::dist {

// Wraps any transport, to show its transfers in a trace and to imitate a slow link.
// Its arguments must outlive it.
class InstrumentedTransport final : public Transport {
 public:
  // Only a host device's transport can be slowed.
  InstrumentedTransport(Transport& real, ControlChannel& control, Runtime& runtime, LinkSpeed link);

  void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                    int from) override;
  // Holds the stream up for as long as the link takes to deliver a message of this size.
  void delay(Stream& stream, int64_t bytes);
  const char* track_of(const Stream& stream) const {
    return &stream == compute_ ? Trace::kCompute : Trace::kCommunication;
  }

 private:
  Transport& real_;
  ControlChannel& control_;
  const Stream* compute_;
  Trace trace_;
  LinkSpeed link_;
};

// All that a group of several ranks owns. It runs each collective: on which stream, after which
// work, and only once every rank has announced the same one.
// Once built, the control channel and the transport are used by one stream's tasks at a time.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // What the ranks must agree on before any data moves: a collective, or else transfers.
  struct Announcement {
    std::string label;
    std::vector<ControlChannel::Transfer> transfers = {};
  };

  // Of an open group of several ranks.
  static Connection& of(ProcessGroup& group) { return *group.connection_; }

  Connection(Runtime& runtime, int rank, std::vector<Mesh> meshes,
             const ProcessGroupOptions& options);

  // Queues it on the communication stream, and keeps `tensors` alive until it is waited for.
  Work start(Announcement what, std::vector<Tensor> tensors, const Enqueue& enqueue);
  void wait(const std::shared_ptr<Event>& done, int64_t number);
  // start() and wait() in one. On a CPU it uses the calling thread, which saves two wake-ups.
  void run(Announcement what, std::vector<Tensor> tensors, const Enqueue& enqueue);
  std::vector<std::string> gather_text(const std::string& what, const std::string& text);

  void close();
  void cancel() noexcept;

 private:
  void announce(Stream& stream, Announcement what);
  void announce_and_enqueue(const CollectiveContext& context, Announcement what,
                            const Enqueue& enqueue);
  Runtime& runtime() const { return link_->get("a ProcessGroup"); }
  Stream& background() const { return runtime().stream(StreamRole::kCommunication); }

  std::shared_ptr<const Runtime::Link> link_;
  Trace trace_;
  ControlChannel control_;
  std::unique_ptr<Transport> real_transport_;
  GpuTransport* gpu_ = nullptr;    // The transport, between GPUs.
  Collectives* native_ = nullptr;  // The transport, if its own collectives are used.
  std::optional<InstrumentedTransport> transport_;
  std::optional<Ring> background_ring_;
  std::optional<Ring> callers_ring_;  // Only on a CPU.
  int64_t started_ = 0;
  // By collective. The allocator must not reuse these until the compute stream has waited.
  std::map<int64_t, std::vector<Tensor>> in_use_;
};

}  // namespace coppice::dist
