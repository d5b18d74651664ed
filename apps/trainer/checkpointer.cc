#include "apps/trainer/checkpointer.h"

#include <algorithm>

#include "base/text.h"

namespace coppice::app {
namespace {

// Bytes travel in pieces, so that no buffer grows with the model.
constexpr size_t kPieceBytes = size_t{4} << 20;

// Replaces `bytes` by the leader's.
void broadcast_bytes(dist::ProcessGroup& group, std::string& bytes) {
  if (group.size() == 1) return;
  bytes.resize(std::stoull(group.all_gather_text("a size", fmt::to_string(bytes.size())).front()));
  for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const auto size = static_cast<int64_t>(std::min(kPieceBytes, bytes.size() - done));
    const Tensor piece = Tensor::empty(
        group.runtime(), {size}, {.dtype = DType::kUInt8, .purpose = Purpose::kCommunication});
    if (group.rank() == 0) piece.write_bytes(bytes.data() + done, size);
    group.broadcast(piece);
    piece.read_bytes(bytes.data() + done, size);
  }
}

// The leader's source, for all ranks to read together.
ByteSource shared_source(dist::ProcessGroup& group, const ByteSource& source) {
  std::string size = fmt::to_string(source.size());
  broadcast_bytes(group, size);
  return {std::stoll(size), [&group, source](int64_t offset, int64_t count) {
            std::string bytes = source.read(offset, count);
            broadcast_bytes(group, bytes);
            return bytes;
          }};
}

}  // namespace

Checkpointer::Checkpointer(const Rank& rank, RunOrigin origin)
    : rank_(rank), origin_(std::move(origin)), folder_(rank.run_folder()) {}

bool Checkpointer::is_due() const {
  return rank_.is_leader() && since_saved_.seconds() >= rank_.options.checkpoint_every;
}

void Checkpointer::load_from(CheckpointFolder& folder,
                             const std::function<void(const Checkpoint&)>& use) {
  CheckpointFolder::Found found;
  if (rank_.is_leader()) found = folder.newest_good().value_or(found);
  for (const std::string& fault : found.passed_over) {
    rank_.console.print("warning: " + fault + " Falling back to the one before.");
  }
  broadcast_bytes(rank_.group, found.path);
  if (found.path.empty()) return;
  use(parse_verified_checkpoint(found.path, shared_source(rank_.group, found.bytes)));
  since_saved_ = {};
}

void Checkpointer::save(const RunState& state, const LazyTensors& tensors) {
  if (rank_.is_leader()) {
    folder_.follow(rank_.run_folder());
    folder_.add([&](ByteSink& file) { write_checkpoint(&file, origin_, state, tensors); });
  } else {
    write_checkpoint(nullptr, origin_, state, tensors);
  }
  // Some launchers kill every rank as soon as one has exited.
  rank_.group.barrier();
  since_saved_ = {};
}

}  // namespace coppice::app
