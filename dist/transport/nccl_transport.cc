#include "dist/transport/nccl_transport.h"

#include "base/text.h"
#include "dist/transport/nccl_communicator.h"

namespace coppice::dist {
namespace {

size_t bytes_of(const View& view) { return view.count() * size_of(view.dtype); }

// bf16 is missing on purpose: NCCL would round the sum at every hop.
ncclDataType_t summed_type(DType dtype) {
  switch (dtype) {
    case DType::kInt64: return ncclInt64;
    case DType::kFloat32: return ncclFloat32;
    case DType::kFloat64: return ncclFloat64;
    default: fail_fmt("NCCL: cannot sum {}. Convert it to {}.", dtype, accumulator_of(dtype));
  }
}

// Whatever is only moved goes as bytes.
class NcclTransport final : public GpuTransport {
 public:
  NcclTransport(Runtime& runtime, ControlChannel& control)
      : stream_(runtime.stream(StreamRole::kCommunication)),
        rank_(control.rank()),
        size_(control.size()),
        communicator_(runtime, control) {
    communicator_.join();  // Not in its constructor, so that its destructor follows a failure.
  }

  void announce(const std::string& collective) override { communicator_.announce(collective); }
  void announce(const std::vector<ControlChannel::Transfer>& transfers) override {
    communicator_.announce(transfers);
  }
  void close() override { communicator_.close(); }
  void abort() noexcept override { communicator_.abort(); }

  void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                    int from) override {
    if (outgoing.count() == 0 && incoming.count() == 0) return;
    // Outside a group, the send would hold up the receive, and the ring would deadlock.
    communicator_.queue(stream, "ncclSend and ncclRecv", [&](ncclComm_t comm, cudaStream_t on) {
      ncclResult_t result = ncclGroupStart();
      const auto is_well = [&] { return result == ncclSuccess || result == ncclInProgress; };
      if (!is_well()) return result;
      if (outgoing.count() > 0) {
        result = ncclSend(outgoing.data, bytes_of(outgoing), ncclUint8, to, comm, on);
      }
      if (incoming.count() > 0 && is_well()) {
        result = ncclRecv(incoming.data, bytes_of(incoming), ncclUint8, from, comm, on);
      }
      const ncclResult_t ended = ncclGroupEnd();
      return is_well() ? ended : result;
    });
  }

  void all_reduce(const View& data) override {
    queue("ncclAllReduce", data, [&](ncclComm_t comm, cudaStream_t on) {
      return ncclAllReduce(data.data, data.data, data.count(), summed_type(data.dtype), ncclSum,
                           comm, on);
    });
  }

  void reduce_scatter(const View& data) override {
    queue("ncclReduceScatter", data, [&](ncclComm_t comm, cudaStream_t on) {
      return ncclReduceScatter(data.data, own_chunk(data), data.count() / size_,
                               summed_type(data.dtype), ncclSum, comm, on);
    });
  }

  void all_gather(const View& data) override {
    queue("ncclAllGather", data, [&](ncclComm_t comm, cudaStream_t on) {
      return ncclAllGather(own_chunk(data), data.data, bytes_of(data) / size_, ncclUint8, comm, on);
    });
  }

  void broadcast(const View& data, int root) override {
    queue("ncclBroadcast", data, [&](ncclComm_t comm, cudaStream_t on) {
      return ncclBroadcast(data.data, data.data, bytes_of(data), ncclUint8, root, comm, on);
    });
  }

 private:
  void queue(const char* name, const View& data, const NcclCommunicator::Call& call) {
    if (data.count() > 0) communicator_.queue(stream_, name, call);
  }

  std::byte* own_chunk(const View& data) const {
    return data.as<std::byte>() + bytes_of(data) / size_ * rank_;
  }

  Stream& stream_;
  int rank_;
  int size_;
  NcclCommunicator communicator_;
};

}  // namespace

std::unique_ptr<GpuTransport> make_nccl_transport(Runtime& runtime, ControlChannel& control) {
  return std::make_unique<NcclTransport>(runtime, control);
}

std::string nccl_version() {
  int code = 0;
  if (ncclGetVersion(&code) != ncclSuccess) return "";
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace coppice::dist
