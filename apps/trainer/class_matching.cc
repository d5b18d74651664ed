#include "apps/trainer/class_matching.h"

#include <algorithm>
#include <map>

#include "apps/options/settings.h"
#include "base/error.h"
#include "base/sha256.h"

namespace coppice::app {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kNoOutput = -1;

// A publisher's "Great Dane" is the folder great_dane.
std::string key_of(const std::string& name, const ModelCard& card) {
  std::string key = as_stored_name(name);
  std::ranges::replace(key, '_', card.is_published ? ' ' : '_');
  return card.is_published ? lower_case(key) : key;
}

// For each name, the one output that bears it. A publisher's "tench, Tinca tinca" is a tench too.
std::vector<int64_t> outputs_of(const Names& names, const ModelCard& card) {
  std::multimap<std::string, int64_t> outputs;
  for (int64_t output = 0; output < std::ssize(card.class_names); ++output) {
    const std::string key = key_of(card.class_names[output], card);
    outputs.emplace(key, output);
    if (card.is_published && key.find(',') != key.npos)
      outputs.emplace(key.substr(0, key.find(',')), output);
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

// Published names that match none, such as ImageNet's beside its n01440764, say nothing.
bool names_apply(const ModelCard& card, const Names& names) {
  if (card.class_names.empty() || names.empty()) return false;
  return !card.is_published || std::ranges::max(outputs_of(names, card)) != kNoOutput;
}

Names sorted_by_value(Names names) {
  const auto is_number = [](const std::string& name) {
    return !name.empty() && name.size() < 18 && name.find_first_not_of("0123456789") == name.npos;
  };
  if (std::ranges::all_of(names, is_number)) {
    std::ranges::stable_sort(names, {}, [](const std::string& name) { return std::stoll(name); });
  }
  return names;
}

}  // namespace

Names classes_in_order_of(const ModelCard& card, const Names& names, const Options& options) {
  // timm sorts numbered folders by value, and transformers numbers its labels so.
  if (!names_apply(card, names)) return card.is_published ? sorted_by_value(names) : names;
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
             : concat_text("it has no class '", names[lacking - outputs.begin()], '\'');
}

void require_known_order(const ModelCard& card, const Names& names, const Options& options) {
  if (names == sorted_by_value(names) || names_apply(card, names) ||
      !card.class_names_sha256.empty())
    return;
  refuse_input(
      "--data: its classes are numbers, and it is ambiguous which output of ", options.weights,
      " each has: torchvision sorts them as text (1, 10, 2), and timm by value. List them in ",
      "the order of the outputs in --classes FILE, as `ls` or `ls -v` does.");
}

std::string checksum_of_class_names(const Names& names) {
  return names.empty() ? "" : sha256(join(names, "\n"));
}

}  // namespace coppice::app
