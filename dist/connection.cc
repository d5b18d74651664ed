#include "dist/connection.h"

#include <utility>

#include "base/text.h"
#include "dist/postmortem/notes.h"
#include "dist/transport/choice.h"

namespace coppice::dist {

ProcessGroup::Connection::Connection(Runtime& runtime, int rank, std::vector<Mesh> meshes,
                                     const Options& options)
    : link_(runtime.link()),
      trace_(Trace::of(runtime)),
      control_(rank, std::move(meshes.front()), options.timeout, recorder_of(runtime)) {
  if (!runtime.device().is_host()) {
    std::unique_ptr<GpuTransport> nccl = make_nccl_transport(runtime, control_);
    native_ = gpu_ = nccl.get();
    real_transport_ = std::move(nccl);
  } else {
    ChosenTransport chosen =
        make_host_transport(options.transport, runtime, control_, std::move(meshes.back()));
    real_transport_ = std::move(chosen.transport);
    native_ = chosen.native;
  }
  transport_.emplace(*real_transport_, control_, runtime, options.link);
  if (options.collectives == CollectivesKind::kRing || options.link.slows()) native_ = nullptr;
  if (native_ == nullptr) {
    const Tensor scratch = Ring::make_scratch(runtime);
    background_ring_.emplace(background(), *transport_, rank, control_.size(), scratch);
    if (gpu_ == nullptr) {
      callers_ring_.emplace(runtime.stream(), *transport_, rank, control_.size(), scratch);
    }
  }
  // This also keeps a rank from leaving while another is still connecting.
  const char* own = gpu_ != nullptr ? "NCCL's collectives" : "MPI's collectives";
  const std::vector<std::string> kinds = control_.gather(native_ != nullptr ? own : "the ring");
  for (int peer = 1; peer < control_.size(); ++peer) {
    if (kinds[peer] == kinds[0]) continue;
    fail_fmt("ProcessGroup: rank 0 uses {}, but rank {} uses {}", kinds[0], peer, kinds[peer]);
  }
}

Work ProcessGroup::Connection::start(Announcement what, std::vector<Tensor> tensors,
                                     const Queue& queue) {
  const std::shared_ptr<Event> inputs_ready = runtime().device().make_event();
  runtime().stream().record(inputs_ready);
  background().wait(inputs_ready);
  Collectives& collectives = background_ring_ ? *background_ring_ : *native_;
  frame({background(), *transport_, collectives}, std::move(what), queue);

  Work work;
  work.connection_ = weak_from_this();
  work.done_ = runtime().device().make_event();
  work.number_ = ++started_;
  background().record(work.done_);
  in_use_.emplace(work.number_, std::move(tensors));
  return work;
}

void ProcessGroup::Connection::wait(const std::shared_ptr<Event>& done, int64_t number) {
  trace_.begin(runtime().stream(), {Trace::kCompute, Activity::kWaiting, "wait"});
  wait_for_collective(runtime(), done);
  trace_.end(runtime().stream(), Trace::kCompute);
  in_use_.erase(in_use_.begin(), in_use_.upper_bound(number));
}

void ProcessGroup::Connection::run(Announcement what, std::vector<Tensor> tensors,
                                   const Queue& queue) {
  // A replay could not wait for collectives that were started outside it.
  if (!callers_ring_ || runtime().is_capturing()) {
    return start(std::move(what), std::move(tensors), queue).wait();
  }
  const TimedWait timed(runtime());
  Stream& stream = runtime().stream();
  trace_.begin(stream, {Trace::kCompute, Activity::kWaiting, "wait"});
  background().synchronize();
  in_use_.clear();
  frame({stream, *transport_, *callers_ring_}, std::move(what), queue);
  trace_.end(stream, Trace::kCompute);
}

void ProcessGroup::Connection::frame(const Wire& wire, Announcement what, const Queue& queue) {
  const char* track = transport_->track_of(wire.stream);
  const bool is_traced = trace_.is_on();
  if (is_traced) {
    trace_.begin(wire.stream, {track, Activity::kCollective, what.label});
    trace_.begin(wire.stream, {track, Activity::kAgreeing, "agree"});
  }
  announce(wire.stream, std::move(what));
  if (is_traced) trace_.end(wire.stream, track);
  queue(wire);
  if (is_traced) trace_.end(wire.stream, track);
}

void ProcessGroup::Connection::announce(Stream& stream, Announcement what) {
  if (gpu_ != nullptr) {
    const TimedWait timed(runtime());
    return what.transfers.empty() ? gpu_->announce(what.label) : gpu_->announce(what.transfers);
  }
  // A task, so that replays are checked too. If it throws, the stream skips the transfers.
  stream.submit([self = weak_from_this(), what = std::move(what)](Backend&) {
    const std::shared_ptr<Connection> connection = self.lock();
    if (!connection) fail_fmt("{}: replayed after its ProcessGroup closed", what.label);
    ControlChannel& control = connection->control_;
    what.transfers.empty() ? control.agree_on(what.label) : control.agree_on(what.transfers);
  });
  transport_->delay(stream, 0);
}

std::vector<std::string> ProcessGroup::Connection::gather_text(const std::string& what,
                                                               const std::string& text) {
  std::vector<std::string> texts;
  const Queue gather = [&](const Wire& wire) {
    wire.stream.submit([&](Backend&) { texts = control_.gather(text); });
  };
  Announcement announcement{"all_gather_text of " + what};
  if (gpu_ == nullptr) {
    run(std::move(announcement), {}, gather);
  } else {
    // The task runs at once, and the host is free to stay ahead of the device.
    announce(background(), std::move(announcement));
    const TimedWait timed(runtime());
    gather({background(), *transport_, *gpu_});
  }
  return texts;
}

void ProcessGroup::Connection::close() {
  background().synchronize();
  if (gpu_ != nullptr) gpu_->close();
}

void ProcessGroup::Connection::cancel() noexcept {
  control_.cancel();
  if (gpu_ != nullptr) gpu_->abort();
  try {
    background().synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody wants these results.
  }
}

}  // namespace coppice::dist
