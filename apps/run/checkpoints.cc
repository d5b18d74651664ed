#include "apps/run/checkpoints.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = int64_t{64} << 30;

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

std::string CheckpointFolder::file(int64_t number) const {
  return fmt::format("{}/{:06}.safetensors", path_, number);
}

std::vector<int64_t> CheckpointFolder::numbers() const {
  std::vector<int64_t> numbers;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    const std::string name = entry.path().filename();
    uint32_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (name == fs::path(file(number)).filename()) numbers.push_back(number);
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    refuse_fmt("{}: cannot read: {}. Check that it is your folder.", path_, error.message());
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

std::optional<CheckpointFolder::Found> CheckpointFolder::newest_good() {
  Found found;
  for (const int64_t number : numbers()) {
    found.path = file(number);
    found.bytes = {};
    try {
      found.bytes = open_file(found.path, kMaxFileBytes);
      const Checkpoint checkpoint = parse_checkpoint(found.path, found.bytes);
      found.origin = checkpoint.origin;
      found.state = checkpoint.state;
      last_good_ = number;
      return found;
    } catch (const InputError& error) {
      if (has_right_checksum(found.bytes)) throw;  // A newer Coppice's work must not be replaced.
      found.passed_over.emplace_back(error.what());
    }
  }
  if (found.passed_over.empty()) return std::nullopt;
  refuse_fmt(
      "{} No good checkpoint is left. Put back a copy of one, or start a new run, with --weights "
      "to go on from a finished level.",
      join(found.passed_over, " "));
}

void CheckpointFolder::add(const std::function<void(ByteSink&)>& write) {
  make_folder(path_);
  const std::vector<int64_t> earlier = numbers();
  const int64_t number = earlier.empty() ? 1 : earlier.front() + 1;
  replace_file_with(file(number), write);
  for (const int64_t old : earlier) {
    std::error_code ignored;  // The next call tries again.
    if (old != last_good_) fs::remove(file(old), ignored);
  }
  last_good_ = number;
}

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

void Checkpointer::write(const RunState& state, const LazyTensors& tensors) {
  folder_.follow(rank_.run_folder());
  folder_.add([&](ByteSink& file) { write_checkpoint(&file, origin_, state, tensors); });
}

void Checkpointer::save(const RunState& state, const LazyTensors& tensors) {
  if (rank_.is_leader()) {
    write(state, tensors);
  } else {
    write_checkpoint(nullptr, origin_, state, tensors);
  }
  // Some launchers kill every rank as soon as one has exited.
  rank_.group.barrier();
  since_saved_ = {};
}

}  // namespace coppice::app
