#include "apps/trainer/checkpoint_format.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <map>
#include <type_traits>

#include "base/error.h"
#include "base/sha256.h"

namespace coppice::app {
namespace {

constexpr std::string_view kChecksumKey = R"("checksum":")";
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
  visit("images_per_second", state.images_per_second);
  visit("steps", state.steps);
  visit("seconds", state.seconds);
  visit("level_began", state.level_began);
  visit("metrics_bytes", state.metrics_bytes);
  visit("events_bytes", state.events_bytes);
  visit("data_seconds", state.data_seconds);
  const auto visit_scores = [&](const std::string& prefix, Scores& scores) {
    visit(prefix + "samples", scores.samples);
    visit(prefix + "loss_sum", scores.loss_sum);
    visit(prefix + "top1_hits", scores.top1_hits);
    visit(prefix + "top5_hits", scores.top5_hits);
  };
  visit_scores("unlogged.", state.unlogged);
  visit_scores("epoch_scores.", state.epoch_scores);
  for (size_t level = 0; level < state.levels.size(); ++level) {
    const std::string prefix = concat_text("levels.", level, '.');
    LevelResult& row = state.levels[level];
    visit(prefix + "level", row.level);
    visit(prefix + "sparsity", row.sparsity);
    visit(prefix + "remaining_weights", row.remaining_weights);
    visit(prefix + "train_loss", row.train_loss);
    visit(prefix + "eval_loss", row.eval_loss);
    visit(prefix + "top1", row.top1);
    visit(prefix + "top5", row.top5);
    visit(prefix + "seconds", row.seconds);
    visit(prefix + "weights_sha256", row.weights_sha256);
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
std::string checksum_of(std::string_view bytes, size_t place) {
  return sha256(sha256(bytes.substr(0, place)) + sha256(bytes.substr(place + kChecksumDigits)));
}

template <class Value>
void read_field(const Checkpoint& checkpoint, const std::string& key, Value& value) {
  const auto found = checkpoint.content.metadata.find(key);
  if (found == checkpoint.content.metadata.end()) {
    if (key == "events_bytes" || key == "data_seconds") return;  // Only the logs use them.
    refuse_input(checkpoint.path, ": is not a checkpoint: it has no '", key, "'.");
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
      refuse_input(checkpoint.path, ": is not a checkpoint: its '", key, "' is no valid number.");
    }
  }
}

}  // namespace

bool has_right_checksum(std::string_view bytes) {
  const size_t place = checksum_place(bytes);
  return place != bytes.npos && bytes.substr(place, kChecksumDigits) == checksum_of(bytes, place);
}

void seal_checkpoint(std::string& bytes) {
  const size_t place = checksum_place(bytes);
  if (place != bytes.npos) bytes.replace(place, kChecksumDigits, checksum_of(bytes, place));
}

std::string encode_checkpoint(const RunOrigin& origin, const RunState& state,
                              const NamedTensors& tensors,
                              const std::vector<std::string>& other_tensors) {
  SafetensorsMetadata metadata = {{"checkpoint_format", concat_text(kCheckpointFormat)},
                                  {"checksum", std::string(kChecksumDigits, '0')},
                                  {"levels", concat_text(state.levels.size())}};
  Checkpoint fields{.origin = origin, .state = state};
  visit_fields(fields.origin, fields.state, [&](const std::string& key, const auto& value) {
    metadata[key] = concat_text(value);
  });

  std::vector<StoredTensor> stored;
  for (const auto& [name, tensor] : tensors) {
    stored.push_back({name, stored_type_of(tensor.dtype()), tensor.shape()});
  }
  std::map<std::string, std::string_view> received;
  for (const std::string& file : other_tensors) {
    const SafetensorsContent content = parse_safetensors("another rank's tensors", file);
    for (const StoredTensor& entry : content.tensors) {
      if (tensors.contains(entry.name)) continue;
      if (received.emplace(entry.name, content.bytes_of(entry)).second) stored.push_back(entry);
    }
  }

  const int64_t total = lay_out(stored);
  std::string bytes = encode_safetensors_header(stored, std::move(metadata));
  const size_t start = bytes.size();
  bytes.resize(start + total);
  for (const StoredTensor& entry : stored) {
    char* place = bytes.data() + start + entry.begin;
    if (const auto own = tensors.find(entry.name); own != tensors.end()) {
      own->second.read_bytes(place, entry.end - entry.begin);
    } else {
      std::ranges::copy(received.at(entry.name), place);
    }
  }
  seal_checkpoint(bytes);
  return bytes;
}

Checkpoint parse_checkpoint(const std::string& path, std::string_view bytes) {
  if (!has_right_checksum(bytes)) {
    refuse_input(path, ": is damaged or cut short: its checksum does not match.");
  }
  Checkpoint checkpoint{.path = path, .content = parse_safetensors(path, bytes)};
  int64_t format = 0;
  read_field(checkpoint, "checkpoint_format", format);
  if (format != kCheckpointFormat) {
    refuse_input(path, ": has format ", format, ", and this Coppice reads format ",
                 kCheckpointFormat, ". Resume it with the newer Coppice that wrote it.");
  }
  int64_t levels = 0;
  read_field(checkpoint, "levels", levels);
  RunState& state = checkpoint.state;
  // Each level has keys of its own, so this bounds the list by the header's size.
  state.levels.resize(std::clamp<int64_t>(levels, 0, std::ssize(checkpoint.content.metadata)));
  visit_fields(checkpoint.origin, state,
               [&](const std::string& key, auto& value) { read_field(checkpoint, key, value); });
  const Position& at = state.at;
  if (std::min({at.level, at.epoch, at.step, state.metrics_bytes, state.events_bytes}) < 0 ||
      (levels != at.level && levels != at.level + 1)) {
    refuse_input(path, ": is not a checkpoint: no run can be at its position.");
  }
  return checkpoint;
}

void Checkpoint::restore(const NamedTensors& tensors) const {
  std::map<std::string_view, const StoredTensor*> stored;
  for (const StoredTensor& entry : content.tensors) stored[entry.name] = &entry;
  for (const auto& [name, tensor] : tensors) {
    const StoredTensor* entry = stored[name];
    if (entry == nullptr || entry->shape != tensor.shape() ||
        entry->type.name != stored_type_of(tensor.dtype()).name) {
      refuse_input(path, ": has no ", tensor.dtype(), ' ', tensor.shape(), " named ", name,
                   ". Resume it with the program and the model that wrote it.");
    }
    tensor.write_bytes(content.bytes_of(*entry).data(), tensor.bytes());
  }
}

}  // namespace coppice::app
