#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <string>

#include "dist/transport/control_channel.h"
#include "tensor/cuda/handle.h"
#include "tensor/runtime.h"

namespace coppice::dist {

// The life of one NCCL communicator: joining, watching for failure, and the two ways to end.
// It is non-blocking, because only such a one can be aborted safely. Every failure goes through
// the control channel, which tells the other ranks and throws it again at each later collective.
class NcclCommunicator {
 public:
  using Call = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;

  NcclCommunicator(Runtime& runtime, ControlChannel& control);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator();

  // Makes `call`, and returns once its work is on the stream. `name` is for errors.
  void queue(Stream& stream, const char* name, const Call& call);

  // As GpuTransport's.
  void join();
  void announce(const std::string& collective);
  void announce(std::vector<ControlChannel::Transfer> transfers);
  void close();
  void abort() noexcept;

 private:
  Runtime& runtime() const { return link_->get("an NCCL communicator"); }
  void refuse_shared_gpus();
  ncclUniqueId share_id();
  std::string trouble_in(ncclResult_t result, const char* name) const;
  void require(ncclResult_t result, const char* name);
  void complete(ncclResult_t result, const char* name);
  ncclResult_t state() const;
  void check_health(Clock::time_point waiting_since);
  void destroy_graphs(const std::string& reason) const;

  std::shared_ptr<const Runtime::Link> link_;
  Ledger ledger_;
  ControlChannel& control_;
  cuda::Handle<ncclComm_t, ncclCommAbort> handle_;
  std::shared_ptr<const void> health_watch_;
  bool peers_may_leave_ = false;
};

}  // namespace coppice::dist
