#include "dist/collectives/process_group.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "dist/collectives/connection.h"
#include "dist/transport/choice.h"
#include "tensor/backend/backend.h"

namespace coppice::dist {
namespace {

constexpr std::chrono::hours kLongestTimeout{24 * 365};

// What the ranks must agree on. Elements pair up in memory order, so the layout is part of it.
std::string describe(const char* op, const Tensor& tensor) {
  return fmt::format("{} of {}{} {}", op, tensor.is_contiguous() ? "" : "channels-last ",
                     tensor.dtype(), tensor.shape());
}

void require_contiguous(const char* op, const Tensor& tensor) {
  if (!tensor.is_contiguous() && !tensor.is_contiguous(Layout::kChannelsLast)) {
    fail_fmt("{}: shape {} with strides {} is not contiguous. Pass a clone() of it.", op,
             tensor.shape(), tensor.strides());
  }
}

void require_summable(const char* op, const Tensor& tensor) {
  if (tensor.dtype() < DType::kInt64) {
    fail_fmt("{}: cannot sum {} {}. Convert it to int64.", op, tensor.dtype(), tensor.shape());
  }
}

void require_open(const ProcessGroup& group, const char* op) {
  if (!group.is_open()) fail_fmt("{}: the ProcessGroup is closed", op);
}

void require_usable(const ProcessGroup& group, const char* op, const Tensor& tensor) {
  require_open(group, op);
  if (!tensor.is_defined()) fail_fmt("{}: the tensor is undefined", op);
  if (&tensor.runtime() != &group.runtime()) {
    fail_fmt("{}: the tensor belongs to another runtime", op);
  }
}

void require_reducible(const ProcessGroup& group, const Tensor& tensor) {
  require_usable(group, "all_reduce", tensor);
  require_contiguous("all_reduce", tensor);
  require_summable("all_reduce", tensor);
}

void require_peer(const ProcessGroup& group, const char* op, const Tensor& tensor, int peer) {
  require_usable(group, op, tensor);
  require_contiguous(op, tensor);
  if (peer < 0 || peer >= group.size() || peer == group.rank()) {
    fail_fmt("{}: rank {} of {} has no peer {}. Name another rank.", op, group.rank(), group.size(),
             peer);
  }
}

Tensor communication_buffer(Runtime& runtime, const Shape& shape, DType dtype) {
  return Tensor::empty(runtime, shape, {.dtype = dtype, .purpose = Purpose::kCommunication});
}

struct AllReduce {
  // Rounding to bf16 at every hop would lose more with every rank added.
  explicit AllReduce(const Tensor& tensor)
      : values(tensor.flat()), sums(values.to(accumulator_of(values.dtype()))) {}

  void operator()(const CollectiveContext& context) const {
    context.collectives.all_reduce(sums);
    if (sums.dtype() == values.dtype()) return;
    context.stream.launch(kernel::Copy{.input = sums, .output = values});
  }

  Tensor values;
  Tensor sums;
};

std::string describe_transfer(const Tensor& tensor, int from, int to) {
  return fmt::format("{} from rank {} to rank {}", describe("the transfer", tensor), from, to);
}

// Either tensor may be undefined.
void transfer(ProcessGroup& group, const Tensor& outgoing, int to, const Tensor& incoming,
              int from) {
  const int rank = group.rank();
  std::vector<ControlChannel::Transfer> transfers;
  if (outgoing.is_defined()) transfers.push_back({to, describe_transfer(outgoing, rank, to)});
  if (incoming.is_defined()) {
    incoming.mark_changed();
    transfers.push_back({from, describe_transfer(incoming, from, rank)});
  }
  if (transfers.size() == 2 && to == from) {  // One text, which both must word alike.
    if (rank > to) std::swap(transfers[0], transfers[1]);
    transfers = {{to, fmt::format("{} with {}", transfers[0].text, transfers[1].text)}};
  }
  const auto flat = [](const Tensor& tensor) {
    return tensor.is_defined() ? View(tensor.flat()) : View{.shape = {0}, .strides = {1}};
  };
  Connection::of(group).run(
      {transfers[0].text, transfers}, {outgoing, incoming}, [&](const CollectiveContext& context) {
        context.transport.send_receive(context.stream, flat(outgoing), to, flat(incoming), from);
      });
}

}  // namespace

void ProcessGroup::Work::wait() {
  const std::shared_ptr<Event> done = std::exchange(done_, nullptr);
  if (!done) return;
  const std::shared_ptr<Connection> connection = connection_.lock();
  if (!connection) fail("Work::wait: its ProcessGroup is closed");
  connection->wait(done, number_);
}

ProcessGroup& ProcessGroup::Link::operator*() const {
  const std::shared_ptr<ProcessGroup> group = group_.lock();
  if (!group) fail("a ProcessGroup was used after it was destroyed. Destroy its users first.");
  return *group;
}

ProcessGroup::ProcessGroup(Runtime& runtime, const Membership& membership, const Options& options)
    : link_(runtime.link()), rank_(membership.rank), world_size_(membership.size) {
  if (world_size_ > kMaxRanks || rank_ < 0 || rank_ >= world_size_) {
    fail_fmt("ProcessGroup: cannot be rank {} of {}. A job has from 1 to {} ranks, counted from 0.",
             rank_, world_size_, kMaxRanks);
  }
  if (options.timeout.count() <= 0 || options.timeout > kLongestTimeout) {
    refuse_fmt("ProcessGroup: the timeout must be positive and at most a year, not {}",
               in_seconds(options.timeout));
  }
  if (world_size_ == 1) return;
  runtime.forbid_in_capture("makes a ProcessGroup");
  Options resolved = options;
  const bool is_host = runtime.device().is_host();
  if (!is_host && options.link.slows()) {
    fail("ProcessGroup: only the transports between CPUs can be slowed");
  }
  if (is_host) resolved.transport = resolve_transport(options.transport, membership);
  const bool may_need_tcp = is_host && (resolved.transport == TransportKind::kTcp ||
                                        resolved.transport == TransportKind::kAuto);
  connection_ = std::make_shared<Connection>(
      runtime, rank_, connect_ranks(membership, may_need_tcp, options.timeout, runtime.ledger()),
      resolved);
}

ProcessGroup::~ProcessGroup() {
  if (connection_ && link_->is_open()) connection_->cancel();
}

void ProcessGroup::close() {
  is_open_ = false;
  const std::shared_ptr<Connection> connection = std::exchange(connection_, nullptr);
  if (connection && link_->is_open()) connection->close();
}

void ProcessGroup::all_reduce(const Tensor& tensor) {
  require_reducible(*this, tensor);
  tensor.mark_changed();
  if (world_size_ == 1) return;
  const AllReduce sum(tensor);
  connection_->run({describe("all_reduce", tensor)}, {sum.values, sum.sums}, std::cref(sum));
}

Work ProcessGroup::start_all_reduce(const Tensor& tensor) {
  require_reducible(*this, tensor);
  tensor.mark_changed();
  if (world_size_ == 1) return {};
  const AllReduce sum(tensor);
  return connection_->start({describe("all_reduce", tensor)}, {sum.values, sum.sums},
                            std::cref(sum));
}

Tensor ProcessGroup::reduce_scatter(const Tensor& tensor) {
  require_usable(*this, "reduce_scatter", tensor);
  require_summable("reduce_scatter", tensor);
  if (tensor.rank() == 0 || tensor.size(0) != world_size_) {
    fail_fmt("reduce_scatter: shape {} does not have a row for each of {} ranks", tensor.shape(),
             world_size_);
  }
  const Tensor sums =
      communication_buffer(runtime(), tensor.shape(), accumulator_of(tensor.dtype()));
  sums.copy_from(tensor);
  if (world_size_ > 1) {
    connection_->run(
        {fmt::format("reduce_scatter of {} {}", tensor.dtype(), tensor.shape())}, {sums},
        [&](const CollectiveContext& context) { context.collectives.reduce_scatter(sums); });
  }
  const Tensor row = sums.select(0, rank_);
  Tensor result = row.empty_like(tensor.dtype());
  result.copy_from(row);
  return result;
}

Tensor ProcessGroup::all_gather(const Tensor& tensor) {
  require_usable(*this, "all_gather", tensor);
  Shape shape = tensor.shape();
  shape.insert(0, world_size_);
  Tensor rows = communication_buffer(runtime(), shape, tensor.dtype());
  const Tensor own_row = rows.select(0, rank_);
  own_row.copy_from(tensor);
  if (world_size_ > 1) {
    connection_->run(
        {describe("all_gather", own_row)}, {rows},
        [&](const CollectiveContext& context) { context.collectives.all_gather(rows); });
  }
  return rows;
}

void ProcessGroup::broadcast(const Tensor& tensor, int root) {
  require_usable(*this, "broadcast", tensor);
  require_contiguous("broadcast", tensor);
  if (root < 0 || root >= world_size_)
    fail_fmt("broadcast: there is no rank {} among {}", root, world_size_);
  tensor.mark_changed();
  if (world_size_ == 1) return;
  connection_->run(
      {fmt::format("{} from rank {}", describe("broadcast", tensor), root)}, {tensor},
      [&](const CollectiveContext& context) { context.collectives.broadcast(tensor, root); });
}

void ProcessGroup::send(const Tensor& tensor, int to) {
  require_peer(*this, "send", tensor, to);
  transfer(*this, tensor, to, {}, to);
}

void ProcessGroup::receive(const Tensor& tensor, int from) {
  require_peer(*this, "receive", tensor, from);
  transfer(*this, {}, from, tensor, from);
}

void ProcessGroup::send_receive(const Tensor& outgoing, int to, const Tensor& incoming, int from) {
  require_peer(*this, "send_receive", outgoing, to);
  require_peer(*this, "send_receive", incoming, from);
  const bool overlaps = outgoing.shares_memory_with(incoming) &&
                        outgoing.offset() < incoming.offset() + incoming.count() &&
                        incoming.offset() < outgoing.offset() + outgoing.count();
  transfer(*this, overlaps ? outgoing.clone(Purpose::kCommunication) : outgoing, to, incoming,
           from);
}

void ProcessGroup::barrier() {
  require_open(*this, "barrier");
  if (world_size_ == 1) return;
  // Agreeing on a collective already waits for every rank.
  connection_->run({"barrier"}, {}, [](const CollectiveContext&) {});
  if (!runtime().is_capturing()) runtime().stream().synchronize();
}

std::vector<std::string> ProcessGroup::all_gather_text(const std::string& what,
                                                       const std::string& text) {
  require_open(*this, "all_gather_text");
  runtime().forbid_in_capture("exchanges text with other ranks");
  if (what.size() + text.size() > ControlChannel::kMaxMessageBytes) {
    fail_fmt("all_gather_text: {} bytes are over the limit of {}",
             with_commas(std::ssize(what) + std::ssize(text)),
             readable_bytes(ControlChannel::kMaxMessageBytes));
  }
  if (world_size_ == 1) return {text};
  return connection_->gather_text(what, text);
}

Work start_collective(ProcessGroup& group, const std::string& label, std::vector<Tensor> tensors,
                      const Enqueue& enqueue) {
  require_open(group, label.c_str());
  for (const Tensor& tensor : tensors) require_usable(group, label.c_str(), tensor);
  if (group.size() == 1) return {};
  return Connection::of(group).start({label}, std::move(tensors), enqueue);
}

}  // namespace coppice::dist
