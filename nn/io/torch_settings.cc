#include "nn/io/torch_settings.h"

#include <deque>
#include <ranges>

#include "base/text.h"

namespace coppice::nn {
namespace {

using Kind = PickleValue::Kind;

// Dicts may share their entries or hold themselves. Those nearest the top are read first.
constexpr int kMostEntries = 1 << 14;
constexpr size_t kMostBytes = 256;  // Of a name or a value.
constexpr int kMostItems = 8;

// "" for None and for containers.
std::string scalar_text(const PickleValue& value) {
  if (value.kind == Kind::kInt) return std::to_string(value.integer);
  if (value.kind == Kind::kFloat) return shortest_decimal(value.real);
  return value.text.substr(0, kMostBytes);  // A class has its name there.
}

std::string setting_text(const PickleValue& value) {
  if (value.items.empty()) return scalar_text(value);
  std::vector<std::string> items;
  for (const PickleValue* item : value.items | std::views::take(kMostItems))
    items.push_back(scalar_text(*item));
  return '[' + join(items, ", ") + ']';
}

}  // namespace

std::map<std::string, std::string> settings_in(const PickleValue& checkpoint) {
  std::map<std::string, std::string> settings;
  std::deque<std::pair<std::string, const PickleValue*>> waiting = {{"", &checkpoint}};
  for (int seen = 0; !waiting.empty(); waiting.pop_front()) {
    const auto& [prefix, holder] = waiting.front();
    // An argparse.Namespace has them as its state.
    const bool has_state = holder->entries.empty() && holder->state != nullptr;
    for (const auto& [key, value] : (has_state ? holder->state : holder)->entries) {
      if (++seen > kMostEntries) return settings;
      if (prefix.size() + key->text.size() > kMostBytes) continue;
      const std::string name = prefix + key->text;
      if (const std::string text = setting_text(*value); !text.empty()) {
        settings[name] = text;
      } else if (!prefix.empty() || name == "args" || name == "hyper_parameters") {
        waiting.emplace_back(name + '.', value);
      }
    }
  }
  return settings;
}

}  // namespace coppice::nn
