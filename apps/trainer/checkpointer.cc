#include "apps/trainer/checkpointer.h"

#include <algorithm>

#include "base/split.h"
#include "base/text.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

// Bytes travel in pieces, so that no buffer grows with the model.
constexpr size_t kPieceBytes = size_t{4} << 20;

// Replaces `bytes` by the leader's.
void broadcast_bytes(dist::ProcessGroup& group, std::string& bytes) {
  if (group.size() == 1) return;
  bytes.resize(std::stoull(group.all_gather_text("a size", concat_text(bytes.size())).front()));
  for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const auto size = static_cast<int64_t>(std::min(kPieceBytes, bytes.size() - done));
    const Tensor piece = Tensor::empty(
        group.runtime(), {size}, {.dtype = DType::kUInt8, .purpose = Purpose::kCommunication});
    if (group.rank() == 0) piece.write_bytes(bytes.data() + done, size);
    group.broadcast(piece);
    piece.read_bytes(bytes.data() + done, size);
  }
}

// Gives the leader, as safetensors files, the other ranks' tensors that it does not hold itself.
std::vector<std::string> gather_others(dist::ProcessGroup& group, NamedTensors tensors) {
  if (group.size() == 1) return {};
  const bool is_leader = group.rank() == 0;
  std::string names;
  if (is_leader) {
    for (const auto& [name, tensor] : tensors) names += name + '\n';
  }
  for (const std::string& name : split(group.all_gather_text("names", names).front(), '\n')) {
    tensors.erase(name);
  }
  const std::string own = encode_safetensors(tensors);
  std::vector<std::string> files(group.size());
  bool has_more = true;
  for (size_t done = 0; has_more; done += kPieceBytes) {
    const std::vector<std::string> pieces =
        group.all_gather_text("a checkpoint", own.substr(std::min(done, own.size()), kPieceBytes));
    has_more = std::ranges::max(pieces, {}, &std::string::size).size() == kPieceBytes;
    for (size_t rank = 0; is_leader && rank < files.size(); ++rank) files[rank] += pieces[rank];
  }
  return files;
}

}  // namespace

Checkpointer::Checkpointer(const Rank& rank, RunOrigin origin)
    : rank_(rank), origin_(std::move(origin)), folder_(rank.options.out) {}

bool Checkpointer::is_due() const {
  return rank_.is_leader() && since_saved_.seconds() >= rank_.options.checkpoint_every;
}

void Checkpointer::load(const std::function<void(const Checkpoint&)>& use) {
  CheckpointFolder::Found found;
  if (rank_.is_leader()) found = folder_.newest_good().value_or(found);
  for (const std::string& fault : found.passed_over) {
    rank_.console.print("warning: " + fault + " Falling back to the one before.");
  }
  broadcast_bytes(rank_.group, found.path);
  if (found.path.empty()) return;
  broadcast_bytes(rank_.group, found.bytes);
  use(parse_checkpoint(found.path, found.bytes));
  since_saved_ = {};
}

void Checkpointer::save(const RunState& state, const NamedTensors& tensors) {
  const std::vector<std::string> others = gather_others(rank_.group, tensors);
  if (rank_.is_leader()) folder_.add(encode_checkpoint(origin_, state, tensors, others));
  // Some launchers kill every rank as soon as one has exited.
  rank_.group.barrier();
  since_saved_ = {};
}

}  // namespace coppice::app
