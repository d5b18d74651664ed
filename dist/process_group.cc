#include "dist/process_group.h"

#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "dist/launch/rendezvous.h"
#include "dist/postmortem/notes.h"
#include "dist/ring.h"
#include "dist/transport/choice.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/nccl_transport.h"

namespace coppice::dist {
namespace {

constexpr std::chrono::hours kLongestTimeout{24 * 365};

// What the ranks must agree on. Elements pair up in memory order, so the layout is part of it.
std::string describe(const std::string& op, const Tensor& tensor) {
  return concat_text(op, " of ", tensor.is_contiguous() ? "" : "channels-last ", tensor.dtype(),
                     ' ', tensor.shape());
}

void require_contiguous(const char* op, const Tensor& tensor) {
  if (!tensor.is_contiguous() && !tensor.is_contiguous(Layout::kChannelsLast)) {
    fail(op, ": shape ", tensor.shape(), " with strides ", tensor.strides(),
         " is not contiguous. Pass a clone() of it.");
  }
}

void require_summable(const char* op, const Tensor& tensor) {
  if (tensor.dtype() < DType::kInt64) {
    fail(op, ": cannot sum ", tensor.dtype(), ' ', tensor.shape(), ". Convert it to int64.");
  }
}

Tensor communication_buffer(Runtime& runtime, const Shape& shape, DType dtype) {
  return Tensor::empty(runtime, shape, {.dtype = dtype, .purpose = Purpose::kCommunication});
}

}  // namespace

// All that a group of several ranks owns. Once built, `control` and `transport` are used only by
// tasks on the communication stream. On a GPU, those run on the runtime's own thread.
struct ProcessGroup::Connection : std::enable_shared_from_this<Connection> {
  Connection(Runtime& runtime, int rank, std::vector<Mesh> meshes, const Options& options)
      : link(runtime.link()),
        control(rank, std::move(meshes.front()), options.timeout, recorder_of(runtime)) {
    if (!runtime.device().is_host()) {
      std::unique_ptr<GpuTransport> nccl = make_nccl_transport(runtime, control);
      native = gpu = nccl.get();
      transport = std::move(nccl);
    } else {
      ChosenTransport chosen =
          make_host_transport(options.transport, runtime, control, std::move(meshes.back()));
      transport = std::move(chosen.transport);
      native = chosen.native;
    }
    if (native == nullptr || options.collectives == CollectivesKind::kRing) {
      ring.emplace(runtime, *transport, rank, control.size());
    }
    // This also keeps a rank from leaving while another is still connecting.
    const char* own = gpu != nullptr ? "NCCL's collectives" : "MPI's collectives";
    const std::vector<std::string> kinds = control.gather(ring ? "the ring" : own);
    for (int peer = 1; peer < control.size(); ++peer) {
      if (kinds[peer] == kinds[0]) continue;
      fail("ProcessGroup: rank 0 uses ", kinds[0], ", but rank ", peer, " uses ", kinds[peer]);
    }
  }

  Collectives& collectives() {
    if (ring) return *ring;
    return *native;
  }
  Runtime& runtime() const { return link->get("a ProcessGroup"); }
  Stream& stream() const { return runtime().stream(StreamRole::kCommunication); }

  // Every collective is begin(), its own work on stream(), and end().
  void begin(std::string collective) {
    const std::shared_ptr<Event> inputs_ready = runtime().device().make_event();
    runtime().stream().record(inputs_ready);
    stream().wait(inputs_ready);
    if (gpu != nullptr) {
      const TimedWait wait(runtime());
      return gpu->announce(collective);
    }
    // A task, so that replays are checked too. If it throws, the stream skips the transfers.
    stream().submit([self = weak_from_this(), collective = std::move(collective)](Backend&) {
      const std::shared_ptr<Connection> connection = self.lock();
      if (!connection) fail(collective, ": replayed after its ProcessGroup closed");
      connection->control.agree_on(collective);
    });
  }

  Work end(std::vector<Tensor> tensors) {
    Work work;
    work.connection_ = weak_from_this();
    work.done_ = runtime().device().make_event();
    work.number_ = ++started;
    stream().record(work.done_);
    in_use.emplace(work.number_, std::move(tensors));
    return work;
  }

  std::shared_ptr<const Runtime::Link> link;
  ControlChannel control;
  std::unique_ptr<Transport> transport;
  GpuTransport* gpu = nullptr;    // The transport, between GPUs.
  Collectives* native = nullptr;  // The transport, if it has collectives of its own.
  std::optional<Ring> ring;
  int64_t started = 0;
  // By collective. The allocator must not reuse these until the compute stream has waited.
  std::map<int64_t, std::vector<Tensor>> in_use;
};

void ProcessGroup::Work::wait() {
  const std::shared_ptr<Event> done = std::exchange(done_, nullptr);
  if (!done) return;
  const std::shared_ptr<Connection> connection = connection_.lock();
  if (!connection) fail("Work::wait: its ProcessGroup is closed");
  wait_for_collective(connection->runtime(), done);
  connection->in_use.erase(connection->in_use.begin(), connection->in_use.upper_bound(number_));
}

ProcessGroup& ProcessGroup::Link::operator*() const {
  const std::shared_ptr<ProcessGroup> group = group_.lock();
  if (!group) fail("a ProcessGroup was used after it was destroyed. Destroy its users first.");
  return *group;
}

ProcessGroup::ProcessGroup(Runtime& runtime, const Membership& membership, const Options& options)
    : link_(runtime.link()), rank_(membership.rank), size_(membership.size) {
  if (size_ > kMaxRanks || rank_ < 0 || rank_ >= size_) {
    fail("ProcessGroup: cannot be rank ", rank_, " of ", size_, ". A job has from 1 to ", kMaxRanks,
         " ranks, counted from 0.");
  }
  if (options.timeout.count() <= 0 || options.timeout > kLongestTimeout) {
    refuse_input("ProcessGroup: the timeout must be positive and at most a year, not ",
                 in_seconds(options.timeout));
  }
  if (size_ == 1) return;
  runtime.forbid_in_capture("makes a ProcessGroup");
  Options settled = options;
  const bool is_host = runtime.device().is_host();
  if (is_host) settled.transport = settle_transport(options.transport, membership);
  const bool may_need_tcp = is_host && (settled.transport == TransportKind::kTcp ||
                                        settled.transport == TransportKind::kAuto);
  connection_ = std::make_shared<Connection>(
      runtime, rank_, connect_ranks(membership, may_need_tcp, options.timeout, runtime.ledger()),
      settled);
}

ProcessGroup::~ProcessGroup() {
  if (!connection_ || !link_->is_open()) return;
  connection_->control.cancel();
  if (connection_->gpu != nullptr) connection_->gpu->abort();
  try {
    connection_->stream().synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody wants these results.
  }
}

void ProcessGroup::close() {
  is_open_ = false;
  const std::shared_ptr<Connection> connection = std::exchange(connection_, nullptr);
  if (!connection || !link_->is_open()) return;
  connection->stream().synchronize();
  if (connection->gpu != nullptr) connection->gpu->close();
}

Work ProcessGroup::start_all_reduce(const Tensor& tensor) {
  require_usable("all_reduce", tensor);
  require_contiguous("all_reduce", tensor);
  require_summable("all_reduce", tensor);
  tensor.mark_changed();
  if (size_ == 1) return {};
  // Rounding to bf16 at every hop would lose more with every rank added.
  const Tensor values = tensor.flat();
  const Tensor sums = values.to(accumulator_of(values.dtype()));
  connection_->begin(describe("all_reduce", tensor));
  connection_->collectives().all_reduce(sums);
  if (sums.dtype() != values.dtype()) {
    connection_->stream().launch(kernel::Copy{.input = sums, .output = values});
  }
  return connection_->end({values, sums});
}

Tensor ProcessGroup::reduce_scatter(const Tensor& tensor) {
  require_usable("reduce_scatter", tensor);
  require_summable("reduce_scatter", tensor);
  if (tensor.rank() == 0 || tensor.size(0) != size_) {
    fail("reduce_scatter: shape ", tensor.shape(), " does not have a row for each of ", size_,
         " ranks");
  }
  const Tensor sums =
      communication_buffer(runtime(), tensor.shape(), accumulator_of(tensor.dtype()));
  sums.copy_from(tensor);
  if (size_ > 1) {
    connection_->begin(concat_text("reduce_scatter of ", tensor.dtype(), ' ', tensor.shape()));
    connection_->collectives().reduce_scatter(sums);
    connection_->end({sums}).wait();
  }
  const Tensor row = sums.select(0, rank_);
  Tensor result = row.empty_like(tensor.dtype());
  result.copy_from(row);
  return result;
}

Tensor ProcessGroup::all_gather(const Tensor& tensor) {
  require_usable("all_gather", tensor);
  Shape shape = tensor.shape();
  shape.insert(0, size_);
  Tensor rows = communication_buffer(runtime(), shape, tensor.dtype());
  const Tensor own_row = rows.select(0, rank_);
  own_row.copy_from(tensor);
  if (size_ > 1) {
    connection_->begin(describe("all_gather", own_row));
    connection_->collectives().all_gather(rows);
    connection_->end({rows}).wait();
  }
  return rows;
}

void ProcessGroup::broadcast(const Tensor& tensor, int root) {
  require_usable("broadcast", tensor);
  require_contiguous("broadcast", tensor);
  if (root < 0 || root >= size_) fail("broadcast: there is no rank ", root, " among ", size_);
  tensor.mark_changed();
  if (size_ == 1) return;
  connection_->begin(describe("broadcast", tensor) + concat_text(" from rank ", root));
  connection_->collectives().broadcast(tensor, root);
  connection_->end({tensor}).wait();
}

void ProcessGroup::barrier() {
  require_open("barrier");
  if (size_ == 1) return;
  // Agreeing on a collective already waits for every rank.
  connection_->begin("barrier");
  connection_->end({}).wait();
  if (!runtime().is_capturing()) runtime().stream().synchronize();
}

std::vector<std::string> ProcessGroup::all_gather_text(const std::string& what,
                                                       const std::string& text) {
  require_open("all_gather_text");
  runtime().forbid_in_capture("exchanges text with other ranks");
  if (what.size() + text.size() > ControlChannel::kMaxMessageBytes) {
    fail("all_gather_text: ", with_commas(std::ssize(what) + std::ssize(text)),
         " bytes are over the limit of ", readable_bytes(ControlChannel::kMaxMessageBytes));
  }
  if (size_ == 1) return {text};
  std::vector<std::string> texts;
  connection_->begin("all_gather_text of " + what);
  const TimedWait wait(runtime());
  connection_->stream().submit([&](Backend&) { texts = connection_->control.gather(text); });
  // On a GPU the task has run by now, and the host is free to stay ahead of the device.
  if (connection_->gpu == nullptr) connection_->stream().synchronize();
  return texts;
}

Work ProcessGroup::start_own(const std::string& label, std::vector<Tensor> tensors,
                             const std::function<void(const Wire&)>& queue) {
  require_open(label.c_str());
  for (const Tensor& tensor : tensors) require_usable(label.c_str(), tensor);
  if (size_ == 1) return {};
  connection_->begin(label);
  queue({connection_->stream(), *connection_->transport, connection_->collectives()});
  return connection_->end(std::move(tensors));
}

void ProcessGroup::require_open(const char* op) const {
  if (!is_open_) fail(op, ": the ProcessGroup is closed");
}

void ProcessGroup::require_usable(const char* op, const Tensor& tensor) const {
  require_open(op);
  if (!tensor.is_defined()) fail(op, ": the tensor is undefined");
  if (&tensor.runtime() != &runtime()) fail(op, ": the tensor belongs to another runtime");
}

}  // namespace coppice::dist
