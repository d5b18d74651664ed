#include "dist/collectives/connection.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/text.h"
#include "dist/transport/choice.h"

namespace coppice::dist {
namespace {

// Adds its own lifetime to ObserverState::time_waited.
class TimedWait {
 public:
  explicit TimedWait(Runtime& runtime) : state_(runtime.state<ObserverState>()) {}
  TimedWait(const TimedWait&) = delete;
  TimedWait& operator=(const TimedWait&) = delete;
  ~TimedWait() { state_.time_waited += Clock::now() - began_; }

 private:
  ObserverState& state_;
  Clock::time_point began_ = Clock::now();
};

// Makes the compute stream wait for a collective's event. The time is taken in tasks, so that
// replays count too. Only a host device's stream holds up the thread.
void wait_for_collective(Runtime& runtime, const std::shared_ptr<Event>& done) {
  ObserverState& state = runtime.state<ObserverState>();
  Stream& stream = runtime.stream();
  if (state.observer == nullptr || !runtime.device().is_host()) return stream.wait(done);
  stream.submit([&state](Backend&) { state.wait_began = Clock::now(); });
  stream.wait(done);
  stream.submit([&state](Backend&) { state.time_waited += Clock::now() - state.wait_began; });
}

}  // namespace

Connection::Connection(Runtime& runtime, int rank, std::vector<Mesh> meshes,
                       const ProcessGroupOptions& options)
    : link_(runtime.link()),
      trace_(Trace::of(runtime)),
      control_(rank, std::move(meshes.front()), options.timeout,
               runtime.state<ObserverState>().observer) {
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

// Queues a collective on the communication stream, behind the compute stream's work so far. Between
// CPUs, `collectives` is the Ring of ring.cc. It sends through InstrumentedTransport, below, which
// passes each transfer on to transport/host_transport.cc.
Work Connection::start(Announcement what, std::vector<Tensor> tensors, const Enqueue& enqueue) {
  const std::shared_ptr<Event> inputs_ready = runtime().device().make_event();
  runtime().stream().record(inputs_ready);
  background().wait(inputs_ready);
  Collectives& collectives = background_ring_ ? *background_ring_ : *native_;
  announce_and_enqueue({background(), *transport_, collectives}, std::move(what), enqueue);

  Work work;
  work.connection_ = weak_from_this();
  work.done_ = runtime().device().make_event();
  work.number_ = ++started_;
  background().record(work.done_);
  in_use_.emplace(work.number_, std::move(tensors));
  return work;
}

void Connection::wait(const std::shared_ptr<Event>& done, int64_t number) {
  trace_.begin(runtime().stream(), {Trace::kCompute, Activity::kWaiting, "wait"});
  wait_for_collective(runtime(), done);
  trace_.end(runtime().stream(), Trace::kCompute);
  in_use_.erase(in_use_.begin(), in_use_.upper_bound(number));
}

void Connection::run(Announcement what, std::vector<Tensor> tensors, const Enqueue& enqueue) {
  // A replay could not wait for collectives that were started outside it.
  if (!callers_ring_ || runtime().is_capturing()) {
    return start(std::move(what), std::move(tensors), enqueue).wait();
  }
  const TimedWait timed(runtime());
  Stream& stream = runtime().stream();
  trace_.begin(stream, {Trace::kCompute, Activity::kWaiting, "wait"});
  background().synchronize();
  in_use_.clear();
  announce_and_enqueue({stream, *transport_, *callers_ring_}, std::move(what), enqueue);
  trace_.end(stream, Trace::kCompute);
}

void Connection::announce_and_enqueue(const CollectiveContext& context, Announcement what,
                                      const Enqueue& enqueue) {
  const char* track = transport_->track_of(context.stream);
  const bool is_traced = trace_.is_on();
  if (is_traced) {
    trace_.begin(context.stream, {track, Activity::kCollective, what.label});
    trace_.begin(context.stream, {track, Activity::kAgreeing, "agree"});
  }
  announce(context.stream, std::move(what));
  if (is_traced) trace_.end(context.stream, track);
  enqueue(context);
  if (is_traced) trace_.end(context.stream, track);
}

void Connection::announce(Stream& stream, Announcement what) {
  if (gpu_ != nullptr) {
    const TimedWait timed(runtime());
    return what.transfers.empty() ? gpu_->announce(what.label)
                                  : gpu_->announce(std::move(what.transfers));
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

std::vector<std::string> Connection::gather_text(const std::string& what, const std::string& text) {
  std::vector<std::string> texts;
  const Enqueue gather = [&](const CollectiveContext& context) {
    context.stream.submit([&](Backend&) { texts = control_.gather(text); });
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

void Connection::close() {
  background().synchronize();
  if (gpu_ != nullptr) gpu_->close();
}

void Connection::cancel() noexcept {
  control_.cancel();
  if (gpu_ != nullptr) gpu_->abort();
  try {
    background().synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody wants these results.
  }
}

InstrumentedTransport::InstrumentedTransport(Transport& real, ControlChannel& control,
                                             Runtime& runtime, LinkSpeed link)
    : real_(real),
      control_(control),
      compute_(&runtime.stream()),
      trace_(Trace::of(runtime)),
      link_(link) {}

void InstrumentedTransport::send_receive(Stream& stream, const View& outgoing, int to,
                                         const View& incoming, int from) {
  const bool sends = outgoing.count() > 0;
  const bool receives = incoming.count() > 0;
  if (!sends && !receives) return;
  const int64_t bytes = outgoing.count() * size_of(outgoing.dtype);
  const bool is_traced = trace_.is_on();
  if (is_traced) {
    const std::string name =
        fmt::format("{}{}{}", sends ? fmt::format("to {}", to) : "", sends && receives ? ", " : "",
                    receives ? fmt::format("from {}", from) : "");
    trace_.begin(stream, {track_of(stream), Activity::kTransfer, name, bytes});
  }
  if (sends) delay(stream, bytes);
  real_.send_receive(stream, outgoing, to, incoming, from);
  if (is_traced) trace_.end(stream, track_of(stream));
}

void InstrumentedTransport::delay(Stream& stream, int64_t bytes) {
  if (!link_.slows()) return;
  const std::chrono::duration<double> sending(
      link_.bits_per_second > 0 ? 8 * static_cast<double>(bytes) / link_.bits_per_second : 0);
  const auto time = link_.latency + std::chrono::duration_cast<Clock::duration>(sending);
  stream.submit([this, time](Backend&) {
    const Clock::time_point arrival = Clock::now() + time;
    while (Clock::now() < arrival) {
      std::this_thread::sleep_until(
          std::min(arrival, Clock::now() + ControlChannel::kCheckInterval));
      control_.throw_if_failed();
    }
  });
}

}  // namespace coppice::dist
