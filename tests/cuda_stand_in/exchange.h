#pragma once

#include <memory>
#include <vector>

#include "tests/cuda_stand_in/communicator.h"

namespace coppice::stand_in {

// One NCCL call, with its arguments as given.
struct Operation {
  enum class Kind { kSend, kRecv, kAllReduce, kAllGather, kReduceScatter, kBroadcast };

  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  int peer = 0;  // Or a broadcast's root.
  ncclRedOp_t reduction = ncclSum;

  // The size of `count` elements. Refuses a type that is not modelled.
  size_t Bytes() const;
  size_t InputBytes(const Communicator& communicator) const;
  size_t OutputBytes(const Communicator& communicator) const;
};

// A group of operations as the step of a Work. All start together. A send is done only once its
// receive has started, as for large messages on real devices.
class Exchange {
 public:
  Exchange(std::shared_ptr<Communicator> communicator, std::vector<Operation> operations);

  bool operator()();

 private:
  void Start(const Operation& operation);
  bool TryToFinish(const Operation& operation);
  bool HasArrived(const Operation& operation, int peer);
  bool IsOneWay(const Operation& operation) const;
  void Blame(const std::string& why);

  std::shared_ptr<Communicator> communicator_;
  std::vector<Operation> operations_;
  bool started_ = false;
  size_t finished_ = 0;
};

}  // namespace coppice::stand_in
