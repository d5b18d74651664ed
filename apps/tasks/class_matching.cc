#include "apps/tasks/class_matching.h"

#include <algorithm>
#include <map>
#include <set>

#include "apps/cli/settings.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "base/text.h"
#include "data/formats/spellings.h"

namespace coppice::app {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kNoOutput = -1;

// A publisher's "Great Dane" is the folder great_dane.
std::string key_of(const std::string& name, const ModelCard& card) {
  std::string key = data::composed(as_stored_name(name));
  std::ranges::replace(key, '_', card.is_published ? ' ' : '_');
  return card.is_published ? lower_case(key) : key;
}

// For each name, the one output that bears it. A publisher's "tench, Tinca tinca" is a tench too.
std::vector<int64_t> outputs_of(const Names& names, const ModelCard& card) {
  std::multimap<std::string, int64_t> outputs;
  for (int64_t output = 0; output < std::ssize(card.class_names); ++output) {
    const std::string key = key_of(card.class_names[output], card);
    outputs.emplace(key, output);
    if (card.is_published && key.find(',') != key.npos) {
      outputs.emplace(key.substr(0, key.find(',')), output);
    }
  }
  std::vector<int64_t> found;
  std::vector<bool> is_taken(card.class_names.size());
  for (const std::string& name : names) {
    const size_t label = found.size();
    const std::string key = key_of(name, card);
    // Two outputs may share a name, as ImageNet's cranes do.
    const bool is_in_place =
        names.size() == is_taken.size() && key == key_of(card.class_names[label], card);
    const int64_t output = is_in_place
                               ? static_cast<int64_t>(label)
                               : (outputs.count(key) == 1 ? outputs.find(key)->second : kNoOutput);
    found.push_back(output == kNoOutput || is_taken[output] ? kNoOutput : output);
    if (output != kNoOutput) is_taken[output] = true;
  }
  return found;
}

bool is_number(std::string_view name) {
  return !name.empty() && name.find_first_not_of("0123456789") == name.npos;
}

// A publisher's names say nothing of folders that are only numbered, as ImageNet's n01440764 is.
// Nor does its LABEL_0 of any.
bool names_apply(const ModelCard& card, const Names& names) {
  if (card.class_names.empty() || names.empty()) return false;
  if (!card.is_published || std::ranges::max(outputs_of(names, card)) != kNoOutput) return true;
  const auto is_code = [](std::string_view name) {
    return is_number(name.substr(name.starts_with('n') ? 1 : 0));
  };
  return !std::ranges::all_of(names, is_code) && !card.class_names.front().starts_with("LABEL_");
}

// timm's order: whatever the case, and with numbers by value.
std::string natural_key(const std::string& name) {
  constexpr size_t kWidth = 24;
  std::string key;
  for (size_t at = 0; at < name.size();) {
    const size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) key += '\1' + std::string(kWidth - std::min(kWidth, digits), '0');
    key += name.substr(at, std::max<size_t>(digits, 1));
    at += std::max<size_t>(digits, 1);
  }
  return lower_case(key);
}

Names sorted_naturally(Names names) {
  std::ranges::stable_sort(names, {}, natural_key);
  return names;
}

}  // namespace

Names classes_in_order_of(const ModelCard& card, const Names& names, const Options& options) {
  if (!names_apply(card, names)) {
    // Of the publishers, only timm leaves the names out. The others number their labels by value.
    const bool keeps_head = card.classes == 0 || card.classes == std::ssize(names);
    const bool is_natural = card.class_names.empty() || std::ranges::all_of(names, is_number);
    return card.is_published && keeps_head && is_natural ? sorted_naturally(names) : names;
  }
  const std::vector<int64_t> outputs = outputs_of(names, card);
  // A few folders that happen to bear a publisher's names are still a new task.
  const bool is_new_task = card.is_published && options.command != Command::kEval &&
                           names.size() < card.class_names.size();
  if (is_new_task || std::ranges::count(outputs, kNoOutput) > 0) return names;
  Names ordered = card.class_names;
  for (size_t label = 0; label < names.size(); ++label) ordered[outputs[label]] = names[label];
  return ordered;
}

std::string sign_of_other_classes(const ModelCard& card, const Names& names) {
  if (!card.class_names_sha256.empty() && !names.empty() &&
      card.class_names_sha256 != checksum_of_class_names(names)) {
    return "its classes differ from the data's in name or order, and its run kept only their "
           "checksum";
  }
  if (!names_apply(card, names)) return "";
  const std::vector<int64_t> outputs = outputs_of(names, card);
  const auto lacking = std::ranges::find(outputs, kNoOutput);
  return lacking == outputs.end()
             ? ""
             : fmt::format("it has no class '{}{}", names[lacking - outputs.begin()],
                           card.is_published ? "', or has several" : "'");
}

void require_known_order(const ModelCard& card, const Names& names, const Options& options) {
  if (!std::ranges::all_of(names, is_number) || names == sorted_naturally(names) ||
      names_apply(card, names) || !card.class_names_sha256.empty())
    return;
  refuse_fmt(
      "--data: its classes are numbers, and it is ambiguous which output of {} each has: "
      "torchvision sorts them as text (1, 10, 2), and timm by value. List them in the order of the "
      "outputs in --classes FILE, as `ls` or `ls -v` does.",
      options.weights);
}

void require_order_of(const ModelCard& card, const Names& names, const std::string& file) {
  const auto keys_of = [&](Names keys) {
    for (std::string& name : keys) name = key_of(name, card);
    return keys;
  };
  const Names listed = keys_of(names);
  const Names own = keys_of(card.class_names);
  if (listed == own ||
      std::multiset(listed.begin(), listed.end()) != std::multiset(own.begin(), own.end()))
    return;
  refuse_fmt(
      "{}: has the names that {} has, in another order, and so would misname its outputs. Leave "
      "--classes out.",
      file, card.source);
}

std::string checksum_of_class_names(const Names& names) {
  return names.empty() ? "" : sha256(join(names, "\n"));
}

}  // namespace coppice::app
