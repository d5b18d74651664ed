#include "tensor/cuda/cuda_device.h"

#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/cuda/capture.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/interop.h"
#include "tensor/cuda/stamp_log.h"
#include "tensor/cuda/stream_context.h"

namespace coppice {
namespace cuda {
namespace {

Backend make_backend(StreamContext& context, StreamRole role) {
  const OpenLibrary when =
      role == StreamRole::kCompute ? OpenLibrary::kNow : OpenLibrary::kOnFirstUse;
  return Backend({make_elementwise(context), make_reduction(context), make_indexing(context),
                  make_matmul(context, when), make_convolution(context, when),
                  make_normalization(context), make_layer_norm(context), make_pooling(context),
                  make_optimizer(context)});
}

class CudaStream final : public Stream {
 public:
  // `capture` is the device's.
  CudaStream(DeviceContext& device, StreamRole role, const std::unique_ptr<Capture>& capture)
      : device_(device),
        role_(role),
        capture_(capture),
        context_(device, device.stream(role)),
        backend_(make_backend(context_, role)) {}

  cudaStream_t native() const { return context_.stream(); }
  const StreamContext& context() const { return context_; }

  void submit(Task task) override {
    device_.make_current();
    task(backend_);
  }
  void call_on_host(void (*function)(void*), void* argument) override {
    device_.make_current();
    check(cudaLaunchHostFunc(native(), function, argument), "cudaLaunchHostFunc");
  }
  void upload(void* to, const void* from, int64_t bytes) override {
    copy(to, from, bytes, cudaMemcpyHostToDevice);
  }
  void download(void* to, const void* from, int64_t bytes) override {
    copy(to, from, bytes, cudaMemcpyDeviceToHost);
  }

  void record(const std::shared_ptr<Event>& event) override {
    device_.make_current();
    if (capture_) return capture_->record(role_, own(event));
    record_event(own(event)->native(), native());
  }
  void wait(const std::shared_ptr<Event>& event) override {
    device_.make_current();
    if (capture_) return capture_->wait(role_, own(event));
    wait_for_event(native(), own(event)->native());
  }
  void synchronize() override {
    device_.wait_and_report([this](Waiter& waiter) { waiter.wait_for(native()); });
  }

 private:
  void copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind direction) {
    if (bytes == 0) return;
    device_.make_current();
    if (!device_.is_staging_memory(direction == cudaMemcpyHostToDevice ? from : to, bytes)) {
      // With pageable memory, CUDA may wait for the stream inside the call, and without a bound.
      device_.forbid_in_capture("copies host memory that is not a StagingBuffer");
      device_.waiter().wait_for(native());
    }
    check(cudaMemcpyAsync(to, from, bytes, direction, native()), "cudaMemcpyAsync");
    context_.count_launch();
  }

  std::shared_ptr<CudaEvent> own(const std::shared_ptr<Event>& event) const {
    auto ours = std::dynamic_pointer_cast<CudaEvent>(event);
    if (!ours || ours->context() != &device_) {
      fail_fmt("a stream of {} was given an event of another device", device_.name());
    }
    return ours;
  }

  DeviceContext& device_;
  StreamRole role_;
  const std::unique_ptr<Capture>& capture_;
  StreamContext context_;
  Backend backend_;
};

class CudaDevice final : public Device, public DeviceClock {
 public:
  CudaDevice(const CudaOptions& options, CudaCard card, const Ledger& ledger)
      : context_(options, std::move(card), ledger),
        streams_{{{context_, StreamRole::kCompute, capture_},
                  {context_, StreamRole::kCopy, capture_},
                  {context_, StreamRole::kCommunication, capture_}}} {}

  // Graphs and events go here. The members follow: library handles, workspaces, then streams.
  ~CudaDevice() override {
    close_quietly([this] { context_.make_current(); });
    capture_.reset();
    context_.waiter().drain();
    context_.release_dependents();
  }

  DeviceContext& context() { return context_; }
  Capture& capture() {
    if (!capture_) fail_fmt("{} is not recording", name());
    return *capture_;
  }

  std::string name() const override { return context_.name(); }
  bool is_host() const override { return false; }

  void* allocate(MemoryKind kind, int64_t bytes) override { return context_.allocate(kind, bytes); }
  void free(MemoryKind kind, void* memory, int64_t) noexcept override {
    context_.free(kind, memory);
  }
  int64_t memory_limit() const override { return context_.card().memory_bytes; }

  Stream& stream(StreamRole role) override { return streams_[static_cast<int>(role)]; }
  std::shared_ptr<Event> make_event() override { return std::make_shared<CudaEvent>(context_); }
  void synchronize() override { context_.wait_and_report(&Waiter::wait_for_all); }

  void begin_recording() override {
    context_.forbid_in_capture("captures another");
    capture_ = std::make_unique<Capture>(context_);
  }
  std::unique_ptr<Recording> end_recording() override {
    if (!capture_) fail_fmt("end_recording: {} is not recording", name());
    return std::exchange(capture_, nullptr)->finish();
  }

  void start_stamps() override {
    synchronize();
    CudaStream& compute = streams_[static_cast<int>(StreamRole::kCompute)];
    if (!stamps_) stamps_ = std::make_unique<StampLog>(compute, compute.context());
    stamps_->restart();
  }
  void stamp(Stream& stream, int64_t mark) override {
    stamps_->stamp(dynamic_cast<CudaStream&>(stream).context(), mark);
  }
  std::vector<Stamp> read_stamps() override {
    synchronize();
    return stamps_->read();
  }

 private:
  DeviceContext context_;
  std::unique_ptr<Capture> capture_;
  std::array<CudaStream, 3> streams_;
  std::unique_ptr<StampLog> stamps_;
};

CudaDevice& gpu_of(Device& device) {
  auto* gpu = dynamic_cast<CudaDevice*>(&device);
  if (gpu == nullptr) fail_fmt("a CUDA device is needed here, and not {}", device.name());
  return *gpu;
}

DeviceContext& context_of(Device& device) { return gpu_of(device).context(); }

}  // namespace

CUstream_st* native_stream(Stream& stream) {
  const auto* ours = dynamic_cast<CudaStream*>(&stream);
  if (ours == nullptr) fail("native_stream: the stream does not belong to a CUDA device");
  return ours->native();
}

bool is_busy(Stream& stream) {
  const cudaError_t status = cudaStreamQuery(native_stream(stream));
  forget_last_error();
  return status == cudaErrorNotReady;
}

int ordinal_of(Device& device) { return context_of(device).options().ordinal; }

std::string pci_bus_id_of(Device& device) { return context_of(device).card().pci_bus_id; }

std::shared_ptr<const void> watch_health(Device& device, HealthCheck check) {
  auto watched = std::make_shared<const HealthCheck>(std::move(check));
  context_of(device).waiter().watch(watched);
  return watched;
}

void before_each_replay(Device& device, const void* owner, std::function<void()> action) {
  gpu_of(device).capture().add_replay_hook({owner, std::move(action)});
}

void destroy_graphs_of(Device& device, const void* owner, const std::string& reason) {
  context_of(device).disown_dependents(owner, reason);
}

}  // namespace cuda

std::optional<LaunchCounts> launch_counts_of(Device& device) {
  auto* gpu = dynamic_cast<cuda::CudaDevice*>(&device);
  if (gpu == nullptr) return std::nullopt;
  return gpu->context().counts();
}

DeviceFactory cuda_device(const CudaOptions& options) {
  return [options](const Ledger& ledger) -> std::unique_ptr<Device> {
    const CudaSurvey survey = survey_cuda();
    const auto count = static_cast<int>(survey.cards.size());
    if (count == 0) refuse_fmt("cannot open GPU {}. {}", options.ordinal, survey.why_no_cards);
    if (options.ordinal < 0 || options.ordinal >= count) {
      refuse_fmt(
          "there is no GPU {}: {}{} visible. --devices counts the visible GPUs from 0, whatever "
          "numbers CUDA_VISIBLE_DEVICES holds.",
          options.ordinal, count, count == 1 ? " is" : " are");
    }
    // NVIDIA's libraries obey this variable over anything that we ask of them.
    if (const char* tf32 = std::getenv("NVIDIA_TF32_OVERRIDE");
        tf32 != nullptr && *tf32 != 0 && (std::string_view(tf32) != "0") != options.allow_tf32) {
      refuse_fmt(
          "NVIDIA_TF32_OVERRIDE={}{}. Unset it: --tf32, or CudaOptions::allow_tf32, decides that.",
          tf32,
          options.allow_tf32 ? " turns off the TF32 that was asked for"
                             : " may round fp32 products to TF32");
    }
    return std::make_unique<cuda::CudaDevice>(options, survey.cards[options.ordinal], ledger);
  };
}

}  // namespace coppice
