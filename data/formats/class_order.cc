#include "data/formats/class_order.h"

#include <algorithm>

#include "base/text.h"

namespace coppice::data {
namespace {

// Without what spreadsheets and `ls` put around a name, and with plain spaces.
std::string bare(std::string line) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  for (size_t at = 0; (at = line.find(kNoBreakSpace, at)) != std::string::npos;) {
    line.replace(at, kNoBreakSpace.size(), " ");
  }
  line.erase(line.find_last_not_of(" \t\"',;/\x1a") + 1);
  return line.erase(0, line.find_first_not_of(" \t\"'"));
}

std::vector<std::string> names_in(const ClassList& list, const std::set<std::string>& found) {
  std::vector<std::string> names;
  for (const std::string& line : list.lines) {
    const std::string name = found.contains(line) ? line : bare(line);
    if (found.contains(name) || !(name.empty() || name.starts_with('#'))) names.push_back(name);
  }
  // ImageNet's own list has lines such as "n01440764 tench, Tinca tinca".
  if (std::ranges::none_of(names, [&](const std::string& name) { return found.contains(name); })) {
    for (std::string& name : names) name = bare(name.substr(0, name.find_first_of(" \t,;")));
  }
  return names;
}

}  // namespace

std::vector<std::string> listed_classes(const ClassList& list, const std::set<std::string>& found) {
  if (list.is_verbatim) return list.lines;
  const std::vector<std::string> names = names_in(list, found);
  if (names.empty()) refuse_fmt("{}: names no class. Put one on each line.", list.file);
  const std::set<std::string> listed(names.begin(), names.end());
  const auto unlisted =
      std::ranges::find_if(found, [&](const std::string& name) { return !listed.contains(name); });
  const auto absent =
      std::ranges::find_if(names, [&](const std::string& name) { return !found.contains(name); });
  if (unlisted != found.end() && absent != names.end()) {
    refuse_fmt(
        "{}: lacks the data's class '{}', and names '{}', which the data lack. Put one class on "
        "each line, spelled as in the data.",
        list.file, *unlisted, *absent);
  }
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (seen.insert(name).second) continue;
    refuse_fmt("{}: names the class '{}' twice. Remove one of the lines.", list.file, name);
  }
  return names;
}

}  // namespace coppice::data
