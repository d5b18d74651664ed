#include "tests/cuda_stand_in/exchange.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/cuda_stand_in/numerics.h"

namespace coppice::stand_in {
namespace {

using Kind = Operation::Kind;

bool IsTransfer(const Operation& operation) {
  return operation.kind == Kind::kSend || operation.kind == Kind::kRecv;
}

// Equal for operations that match.
std::string Label(const Operation& operation) {
  constexpr const char* kNames[] = {"send/recv",  "send/recv",      "all-reduce",
                                    "all-gather", "reduce-scatter", "broadcast"};
  return Text(kNames[static_cast<int>(operation.kind)], " of ", operation.count,
              " elements of type ", operation.type, " (reduction ", operation.reduction, ", root ",
              IsTransfer(operation) ? 0 : operation.peer, ")");
}

Channel ChannelFrom(Kind kind) {
  return kind == Kind::kSend ? kSent : (kind == Kind::kRecv ? kReceiving : kCollective);
}

Channel ChannelAwaitedBy(Kind kind) {
  return kind == Kind::kSend ? kReceiving : (kind == Kind::kRecv ? kSent : kCollective);
}

// The maximum and the minimum skip NaN.
template <typename T>
T Combine(ncclRedOp_t reduction, T a, T b) {
  if (reduction == ncclMax) return a != a || b > a ? b : a;
  if (reduction == ncclMin) return a != a || b < a ? b : a;
  return reduction == ncclProd ? a * b : a + b;
}

template <typename T>
void CombineAll(const Operation& operation, const void* part) {
  T* total = static_cast<T*>(operation.output);
  for (size_t i = 0; i < operation.count; ++i) {
    total[i] = Combine(operation.reduction, total[i], static_cast<const T*>(part)[i]);
  }
}

// One hop of a ring: the result is rounded to the data type.
void ReduceInto(const Operation& operation, const void* part) {
  switch (operation.type) {
    case ncclInt8: return CombineAll<int8_t>(operation, part);
    case ncclUint8: return CombineAll<uint8_t>(operation, part);
    case ncclInt32: return CombineAll<int32_t>(operation, part);
    case ncclUint32: return CombineAll<uint32_t>(operation, part);
    case ncclInt64: return CombineAll<int64_t>(operation, part);
    case ncclUint64: return CombineAll<uint64_t>(operation, part);
    case ncclFloat32: return CombineAll<float>(operation, part);
    case ncclFloat64: return CombineAll<double>(operation, part);
    default:
      for (size_t i = 0; i < operation.count; ++i) {
        Store(Real::kBFloat16, operation.output, i,
              Combine(operation.reduction, Load(Real::kBFloat16, operation.output, i),
                      Load(Real::kBFloat16, part, i)));
      }
  }
}

}  // namespace

size_t Operation::Bytes() const {
  switch (type) {
    case ncclInt8:
    case ncclUint8: return count;
    case ncclBfloat16: return count * 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32: return count * 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64: return count * 8;
    default: Refuse(ncclInvalidArgument, "data type ", type, " is not modelled");
  }
}

size_t Operation::InputBytes(const Communicator& communicator) const {
  if (kind == Kind::kRecv || (kind == Kind::kBroadcast && peer != communicator.rank)) return 0;
  return Bytes() * (kind == Kind::kReduceScatter ? communicator.size : 1);
}

size_t Operation::OutputBytes(const Communicator& communicator) const {
  if (kind == Kind::kSend) return 0;
  return Bytes() * (kind == Kind::kAllGather ? communicator.size : 1);
}

Exchange::Exchange(std::shared_ptr<Communicator> communicator, std::vector<Operation> operations)
    : communicator_(std::move(communicator)), operations_(std::move(operations)) {}

bool Exchange::operator()() {
  Communicator& communicator = *communicator_;
  if (!communicator.mesh) return true;  // Aborted.
  const std::optional<int64_t> fails_after = TheProcess().machine.nccl_fails_after;
  if (fails_after && communicator.groups_run >= *fails_after) {
    communicator.SetError(ncclSystemError, "injected failure");
  }
  if (communicator.error != ncclSuccess) return false;
  if (!std::exchange(started_, true)) {
    for (const Operation& operation : operations_) Start(operation);
  }
  communicator.mesh->Pump();
  while (finished_ < operations_.size() && TryToFinish(operations_[finished_])) ++finished_;
  if (finished_ < operations_.size() || !communicator.mesh->IsFlushed()) return false;
  ++communicator.groups_run;
  return true;
}

bool Exchange::IsOneWay(const Operation& operation) const {
  return IsTransfer(operation) && std::ranges::none_of(operations_, [&](const Operation& other) {
           return IsTransfer(other) && other.kind != operation.kind && other.peer == operation.peer;
         });
}

void Exchange::Start(const Operation& operation) {
  Message message = {.label = Label(operation), .one_way = IsOneWay(operation)};
  if (const size_t bytes = operation.InputBytes(*communicator_); bytes > 0) {
    message.payload.assign(static_cast<const char*>(operation.input), bytes);
  }
  for (int peer = 0; peer < communicator_->size; ++peer) {
    if (IsTransfer(operation) && peer != operation.peer) continue;
    communicator_->mesh->Post(peer, ChannelFrom(operation.kind), message);
  }
}

// Real NCCL hangs or corrupts data in these cases.
void Exchange::Blame(const std::string& why) {
  RecordViolation(Text("NCCL rank ", communicator_->rank, ": ", why));
  communicator_->SetError(ncclInvalidUsage, why);
}

bool Exchange::HasArrived(const Operation& operation, int peer) {
  Mesh& mesh = *communicator_->mesh;
  const std::deque<Message>& inbox = mesh.Inbox(peer, ChannelAwaitedBy(operation.kind));
  if (!inbox.empty()) {
    if (inbox.front().label == Label(operation)) return true;
    Blame(Text("mismatch: ", Label(operation), " meets rank ", peer, "'s ", inbox.front().label));
    return false;
  }
  const std::deque<Message>& alike = mesh.Inbox(peer, ChannelFrom(operation.kind));
  if (IsOneWay(operation) && !alike.empty() && alike.front().one_way) {
    Blame(Text("deadlock with rank ", peer, ": a mutual send and receive must share a group"));
  } else if (mesh.HasHungUp(peer) || !mesh.Inbox(peer, kGoodbye).empty()) {
    communicator_->SetError(ncclRemoteError, Text("rank ", peer, " has gone"));
  }
  return false;
}

bool Exchange::TryToFinish(const Operation& operation) {
  const int first = IsTransfer(operation) ? operation.peer : 0;
  const int last = IsTransfer(operation) ? operation.peer : communicator_->size - 1;
  for (int peer = first; peer <= last; ++peer) {
    if (!HasArrived(operation, peer)) return false;
  }
  const size_t bytes = operation.Bytes();
  auto* output = static_cast<char*>(operation.output);
  // From the last rank down, so that nothing can count on a sum in rank order.
  for (int peer = last; peer >= first; --peer) {
    std::deque<Message>& inbox = communicator_->mesh->Inbox(peer, ChannelAwaitedBy(operation.kind));
    const std::string payload = std::move(inbox.front().payload);
    inbox.pop_front();
    if (payload.empty()) continue;
    const bool scatters = operation.kind == Kind::kReduceScatter;
    const char* part = payload.data() + (scatters ? communicator_->rank * bytes : 0);
    if ((scatters || operation.kind == Kind::kAllReduce) && peer != last) {
      ReduceInto(operation, part);
    } else {
      std::memcpy(output + (operation.kind == Kind::kAllGather ? peer * bytes : 0), part, bytes);
    }
  }
  return true;
}

}  // namespace coppice::stand_in
