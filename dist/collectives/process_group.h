#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dist/rendezvous/membership.h"
#include "dist/system/exit_status.h"
#include "dist/transport/options.h"
#include "tensor/runtime.h"
#include "tensor/tensor.h"

namespace coppice::dist {

class Connection;

// Over NCCL or MPI: their own collectives, or the ring over their send and receive. Shared memory
// and TCP always use the ring.
enum class CollectivesKind { kNative, kRing };

struct ProcessGroupOptions {
  TransportKind transport = TransportKind::kAuto;
  // How long to wait while no rank shows progress. A dead one is noticed without it.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
  CollectivesKind collectives = CollectivesKind::kNative;
  LinkSpeed link = {};  // Slows a transport between CPUs down, for study. It implies the ring.
};

// The ranks of a job, and the collectives among them.
//
// Every rank must make the same calls in the same order, with the same dtypes and shapes; if they
// do not, all get an Error that names both sides. A rank that has died gives the others a
// PeerError. After either, every later collective throws the same. Results have the same bits on
// every rank. The ring's are also the same in every run, over any transport, and captured or not;
// NCCL's and MPI's own sums promise less.
//
// A collective runs after the compute work and the collectives queued so far, and later compute
// work waits for it. So it can be part of a CapturedStep. On a GPU, the call waits until
// the other ranks have made theirs, but never for a device. A failure or a timeout on the device is
// thrown by the next host wait or collective.
//
// It belongs to its runtime's thread. Close it after captured steps and DataParallel, and before
// the runtime. A group of one uses no socket and no thread.
class ProcessGroup {
 public:
  using Options = ProcessGroupOptions;

  // A collective that compute work does not wait for yet. Its tensors stay alive until wait(), or
  // if that is never called, until a later collective is waited for or the group closes.
  class [[nodiscard]] Work {
   public:
    Work() = default;
    // Makes the compute stream wait for the collective, and throws its failure. Until then, the
    // tensor must be neither read nor written. May be called twice.
    void wait();

   private:
    friend class Connection;
    std::weak_ptr<Connection> connection_;
    std::shared_ptr<Event> done_;
    int64_t number_ = 0;
  };

  // What users of a group hold, so that outliving it is an Error and not a crash.
  class Link {
   public:
    explicit Link(ProcessGroup& group) : group_(group.self_) {}
    ProcessGroup& operator*() const;
    ProcessGroup* operator->() const { return &**this; }

   private:
    std::weak_ptr<ProcessGroup> group_;
  };

  // Returns once every rank has joined.
  ProcessGroup(Runtime& runtime, const Membership& membership, const Options& options = {});
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  // Cancels collectives that are under way.
  ~ProcessGroup();

  int rank() const { return rank_; }
  // The world size: how many ranks the group has.
  int size() const { return world_size_; }
  bool is_open() const { return is_open_; }
  Runtime& runtime() const { return link_->get("a ProcessGroup"); }

  // Replaces a contiguous tensor by its sum over the ranks. It is floating or int64; bf16 is summed
  // in fp32 and rounded once.
  void all_reduce(const Tensor& tensor);
  Work start_all_reduce(const Tensor& tensor);
  // Takes [size(), ...], and returns the sum over the ranks of row rank().
  Tensor reduce_scatter(const Tensor& tensor);
  // Returns [size(), ...], where row r is the tensor of rank r.
  Tensor all_gather(const Tensor& tensor);
  // Replaces a contiguous tensor by the root's.
  void broadcast(const Tensor& tensor, int root = 0);
  // Between two ranks, with contiguous tensors of one dtype and shape. Nothing is buffered: each
  // call waits for its peer's. So ranks that send in a circle, or to each other, need
  // send_receive(), and two that swap tensors must both call it.
  void send(const Tensor& tensor, int to);
  void receive(const Tensor& tensor, int from);
  void send_receive(const Tensor& outgoing, int to, const Tensor& incoming, int from);
  // Returns once every rank has called it.
  void barrier();
  // Every rank's text, of up to 16 MiB, in order of rank. Waits on the host, so cannot be captured.
  // `what` must be the same on all ranks.
  std::vector<std::string> all_gather_text(const std::string& what, const std::string& text);

  // Finishes the collectives under way and disconnects, then throws if one failed unnoticed. On
  // CPUs it does not wait for the other ranks to close. On GPUs it does, and a rank that goes
  // without it counts as lost. Replaying a step that used the group is an Error from then on. May
  // be called twice.
  void close();

 private:
  friend class Connection;

  std::shared_ptr<const Runtime::Link> link_;
  int rank_;
  int world_size_;
  bool is_open_ = true;
  std::shared_ptr<Connection> connection_;                          // Null in a group of one.
  std::shared_ptr<ProcessGroup> self_{this, [](ProcessGroup*) {}};  // Owns nothing: for Link.
};

using Work = ProcessGroup::Work;

}  // namespace coppice::dist
