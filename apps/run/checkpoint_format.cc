#include "apps/run/checkpoint_format.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <type_traits>

#include "base/error.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "base/text.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

constexpr std::string_view kChecksumKey = R"("checksum":")";
constexpr std::string_view kInputPrefix = "inputs.";
constexpr size_t kChecksumDigits = 64;
constexpr int64_t kLargestCount = int64_t{1} << 56;

// Every stored field and its key, for writing and reading alike.
template <class Visit>
void visit_fields(RunOrigin& origin, RunState& state, const Visit& visit) {
  visit("recipe", origin.recipe);
  visit("data_checksum", origin.data_checksum);
  visit("rewind_step", origin.rewind_step);
  visit("level", state.at.level);
  visit("epoch", state.at.epoch);
  visit("step", state.at.step);
  visit("images_per_second", state.samples_per_second);
  visit("steps", state.steps);
  visit("seconds", state.seconds);
  visit("level_began", state.level_began);
  visit("score_after_cut", state.score_after_cut);
  visit("metrics_bytes", state.metrics_bytes);
  visit("events_bytes", state.events_bytes);
  visit("data_seconds", state.data_seconds);
  visit("kept_channels", state.kept_channels);
  visit("regrowth.moved", state.regrowth.moved);
  visit("regrowth.seconds", state.regrowth.seconds);
  visit("metrics", origin.metrics);
  std::vector<std::string> metrics = split(origin.metrics, ',');
  std::erase(metrics, "");
  metrics.resize(std::min(metrics.size(), kMaxMetrics));
  const auto visit_scores = [&](const std::string& prefix, Scores& scores) {
    visit(prefix + "samples", scores.samples);
    scores.sums.resize(1 + metrics.size());
    for (size_t i = 0; i < scores.sums.size(); ++i) {
      const std::string key = prefix + (i == 0 ? "loss_sum" : metrics[i - 1] + "_hits");
      visit(key, scores.sums[i].coarse);
      visit(key + ".fine", scores.sums[i].fine);
    }
  };
  visit_scores("unlogged.", state.unlogged);
  visit_scores("epoch_scores.", state.epoch_scores);
  for (size_t level = 0; level < state.levels.size(); ++level) {
    const std::string prefix = fmt::format("levels.{}.", level);
    LevelResult& row = state.levels[level];
    visit(prefix + "level", row.level);
    visit(prefix + "sparsity", row.sparsity);
    visit(prefix + "remaining_weights", row.remaining_weights);
    visit(prefix + "train_loss", row.train_loss);
    visit(prefix + "eval_loss", row.eval_loss);
    row.metrics.resize(metrics.size());
    for (size_t i = 0; i < metrics.size(); ++i) visit(prefix + metrics[i], row.metrics[i]);
    visit(prefix + "seconds", row.seconds);
    visit(prefix + "weights_sha256", row.weights_sha256);
    visit(prefix + "validation_top1", row.validation_top1);
    visit(prefix + "ema_sha256", row.ema_sha256);
    visit(prefix + "remaining_flops", row.remaining_flops);
    visit(prefix + "parameters", row.parameters);
    visit(prefix + "images_per_second", row.samples_per_second);
    visit(prefix + "score_after_cut", row.score_after_cut);
  }
}

// Where the checksum's digits are, or npos.
size_t checksum_place(std::string_view bytes) {
  const size_t key = bytes.find(kChecksumKey);
  if (key == bytes.npos || bytes.size() - key < kChecksumKey.size() + kChecksumDigits) {
    return bytes.npos;
  }
  return key + kChecksumKey.size();
}

// Of everything but its own digits.
std::string checksum_of(std::string_view before, const std::string& digest_of_rest) {
  return sha256(sha256(before) + digest_of_rest);
}

// Passes a file on, whose first piece is its header, and fills in the checksum at the end.
class Sealer final : public ByteSink {
 public:
  explicit Sealer(ByteSink& sink) : sink_(sink) {}

  void append(std::string_view bytes) override {
    sink_.append(bytes);
    if (before_.empty()) {
      before_ = bytes.substr(0, checksum_place(bytes));
      bytes.remove_prefix(before_.size() + kChecksumDigits);
    }
    rest_.add(bytes);
  }
  void overwrite(int64_t, std::string_view) override { fail("a checkpoint is written in order"); }
  void seal() { sink_.overwrite(std::ssize(before_), checksum_of(before_, rest_.digest())); }

 private:
  ByteSink& sink_;
  std::string before_;
  Sha256 rest_;
};

// A run can go on without these.
bool is_optional(const std::string& key) {
  const auto ends_with = [&](const char* ending) { return key.ends_with(ending); };
  return key == "metrics" || key == "events_bytes" || key == "data_seconds" ||
         key == "kept_channels" || key.starts_with("regrowth.") ||
         std::ranges::any_of(
             std::array{".fine", ".validation_top1", ".ema_sha256", ".remaining_flops",
                        ".parameters", ".images_per_second", "score_after_cut"},
             ends_with);
}

template <class Value>
void read_field(const Checkpoint& checkpoint, const std::string& key, Value& value) {
  const auto found = checkpoint.content.metadata.find(key);
  if (found == checkpoint.content.metadata.end()) {
    if (is_optional(key)) return;
    refuse_fmt("{}: is not a checkpoint: it has no '{}'.", checkpoint.path, key);
  }
  const std::string& text = found->second;
  if constexpr (std::is_same_v<Value, std::string>) {
    value = text;
  } else {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    const auto largest = static_cast<Value>(kLargestCount);
    if (error != std::errc() || stop != end ||
        (std::is_integral_v<Value> && (value < -1 || value > largest))) {
      refuse_fmt("{}: is not a checkpoint: its '{}' is no valid number.", checkpoint.path, key);
    }
  }
}

}  // namespace

bool has_right_checksum(const ByteSource& bytes) {
  constexpr int64_t kLargestHeader = int64_t{17} << 20;
  const std::string start = bytes.read(0, kLargestHeader);
  const size_t place = checksum_place(start);
  if (place == start.npos) return false;
  const std::string rest = sha256_from(bytes, static_cast<int64_t>(place + kChecksumDigits));
  return start.substr(place, kChecksumDigits) == checksum_of(start.substr(0, place), rest);
}

void seal_checkpoint(std::string& bytes) {
  if (checksum_place(bytes) == bytes.npos) return;
  StringSink sealed;
  Sealer sealer(sealed);
  sealer.append(bytes);
  sealer.seal();
  bytes = std::move(sealed.bytes);
}

void write_checkpoint(ByteSink* sink, const RunOrigin& origin, const RunState& state,
                      const LazyTensors& tensors) {
  if (sink == nullptr) return write_safetensors(nullptr, tensors);
  SafetensorsMetadata metadata = {{"checkpoint_format", fmt::to_string(kCheckpointFormat)},
                                  {"checksum", std::string(kChecksumDigits, '0')},
                                  {"levels", fmt::to_string(state.levels.size())}};
  Checkpoint fields{.origin = origin, .state = state};
  visit_fields(fields.origin, fields.state, [&](const std::string& key, const auto& value) {
    metadata[key] = fmt::to_string(value);
  });
  for (const auto& [name, digest] : origin.inputs)
    metadata[fmt::format("{}{}", kInputPrefix, name)] = digest;
  Sealer sealer(*sink);
  write_safetensors(&sealer, tensors, std::move(metadata));
  sealer.seal();
}

std::string encode_checkpoint(const RunOrigin& origin, const RunState& state,
                              const NamedTensors& tensors) {
  StringSink file;
  write_checkpoint(&file, origin, state, lazily(tensors));
  return std::move(file.bytes);
}

Checkpoint parse_checkpoint(const std::string& path, const ByteSource& bytes) {
  if (!has_right_checksum(bytes)) {
    refuse_fmt("{}: is damaged or cut short: its checksum does not match.", path);
  }
  return parse_verified_checkpoint(path, bytes);
}

Checkpoint parse_verified_checkpoint(const std::string& path, const ByteSource& bytes) {
  Checkpoint checkpoint{.path = path, .content = parse_safetensors(path, bytes)};
  int64_t format = 0;
  read_field(checkpoint, "checkpoint_format", format);
  if (format != kCheckpointFormat) {
    refuse_fmt(
        "{}: has format {}, and this Coppice reads format {}. Resume it with the newer Coppice "
        "that wrote it.",
        path, format, kCheckpointFormat);
  }
  int64_t levels = 0;
  read_field(checkpoint, "levels", levels);
  RunState& state = checkpoint.state;
  // Each level has keys of its own, so this bounds the list by the header's size.
  state.levels.resize(std::clamp<int64_t>(levels, 0, std::ssize(checkpoint.content.metadata)));
  visit_fields(checkpoint.origin, state,
               [&](const std::string& key, auto& value) { read_field(checkpoint, key, value); });
  for (const auto& [key, digest] : checkpoint.content.metadata) {
    if (key.starts_with(kInputPrefix)) {
      checkpoint.origin.inputs[key.substr(kInputPrefix.size())] = digest;
    }
  }
  const Position& at = state.at;
  if (std::min({at.level, at.epoch, at.step, state.metrics_bytes, state.events_bytes}) < 0 ||
      (levels != at.level && levels != at.level + 1)) {
    refuse_fmt("{}: is not a checkpoint: no run can be at its position.", path);
  }
  return checkpoint;
}

void Checkpoint::restore(const NamedTensors& tensors) const {
  for (const auto& [name, tensor] : tensors) {
    const auto entry = std::ranges::find(content.tensors, name, &StoredTensor::name);
    if (entry == content.tensors.end() || entry->shape != tensor.shape() ||
        entry->type.name != stored_type_of(tensor.dtype()).name) {
      refuse_fmt(
          "{}: has no {} {} named {}. Resume it with the program and the model that wrote it.",
          path, tensor.dtype(), tensor.shape(), name);
    }
    tensor.write_bytes(content.bytes_of(*entry).data(), tensor.bytes());
  }
}

}  // namespace coppice::app
