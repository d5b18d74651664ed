#include "data/formats/arrange.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/spellings.h"
#include "data/formats/statistics.h"
#include "data/formats/subset.h"
#include "tensor/types/random.h"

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
  Spellings spellings;
  for (const std::string& name : found) spellings.of(name);
  std::vector<std::string> names;
  for (const std::string& line : list.lines) {
    const std::string name = found.contains(line) ? line : spellings.of(bare(line));
    if (found.contains(name) || !(name.empty() || name.starts_with('#'))) names.push_back(name);
  }
  // ImageNet's own list has lines such as "n01440764 tench, Tinca tinca".
  if (std::ranges::none_of(names, [&](const std::string& name) { return found.contains(name); })) {
    for (std::string& name : names)
      name = spellings.of(bare(name.substr(0, name.find_first_of(" \t,;"))));
  }
  return names;
}

constexpr double kDefaultValFraction = 0.1;
constexpr int64_t kLeftOut = -1;

void add_to_checksums(const std::string& choice, ImageSplits& splits) {
  splits.checksum = sha256(splits.checksum + choice);
  splits.version1_checksum = sha256(splits.version1_checksum + choice);
}

void complete_checksums(ImageSplits& splits) {
  if (splits.version1_checksum.empty()) splits.version1_checksum = splits.checksum;
  if (!splits.checksum.empty()) return;
  splits.checksum = sha256(sampled_checksum(*splits.train) + sampled_checksum(*splits.test));
}

SharedImages relabelled(const SharedImages& source, const std::vector<int64_t>& new_labels) {
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < source->size(); ++i) {
    if (new_labels[source->label(i)] != kLeftOut) kept.push_back(i);
  }
  return select_images(source, std::move(kept), new_labels);
}

void reorder_classes(const ClassList& list, ImageSplits& splits) {
  const std::vector<std::string>& stored = splits.class_names;
  if (stored.empty()) {
    refuse_fmt("--classes: there are no class names in {}. Leave it out.", splits.description);
  }
  const std::vector<std::string> names = listed_classes(list, {stored.begin(), stored.end()});
  if (names == stored) return;
  std::map<std::string, int64_t> label_of;
  for (int64_t label = 0; label < std::ssize(names); ++label) label_of[names[label]] = label;
  std::vector<int64_t> new_labels;
  for (const std::string& name : stored) {
    new_labels.push_back(label_of.contains(name) ? label_of[name] : kLeftOut);
  }
  splits.train = relabelled(splits.train, new_labels);
  splits.test = relabelled(splits.test, new_labels);
  add_to_checksums(join(names, "\n"), splits);
  splits.description += ", with the classes in " + list.file;
  splits.class_names = names;
  splits.classes = std::ssize(names);
  if (splits.train->size() + splits.test->size() == 0) {
    refuse_fmt("{}: none of its classes has an image. Check that it suits the data.", list.file);
  }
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

bool lists_any(const ClassList& list, const std::set<std::string>& found) {
  return std::ranges::any_of(names_in(list, found),
                             [&](const std::string& name) { return found.contains(name); });
}

ImageSplits held_out(ImageSplits splits, double fraction, const char* flag) {
  if (!(fraction > 0 && fraction < 1)) {
    refuse_fmt("{}: must be above 0 and below 1, not {}", flag, fraction);
  }
  const SharedImages pool = splits.train->size() > 0 ? splits.train : splits.test;
  std::map<int64_t, std::vector<int64_t>> by_class;
  for (int64_t i = 0; i < pool->size(); ++i) by_class[pool->label(i)].push_back(i);
  std::vector<bool> is_held_out(pool->size());
  for (auto& [label, members] : by_class) {
    const int64_t count = std::ssize(members);
    const int64_t share = std::llround(fraction * static_cast<double>(count));
    Random random(RandomKey(0).with("val-fraction"), label);
    for (int64_t i = 0; i < std::min(std::max<int64_t>(share, 1), count - 1); ++i) {
      std::swap(members[i], members[i + random.below(count - i)]);
      is_held_out[members[i]] = true;
    }
  }
  std::vector<int64_t> train;
  std::vector<int64_t> test;
  for (int64_t i = 0; i < pool->size(); ++i) (is_held_out[i] ? test : train).push_back(i);
  if (test.empty()) {
    refuse_fmt(
        "{}: no class has two images in {}, so none can be held out. Add images, or a val/ folder "
        "beside train/.",
        flag, splits.description);
  }
  splits.description += fmt::format(", with {} held out", with_commas(std::ssize(test)));
  splits.train = select_images(pool, std::move(train));
  splits.test = select_images(pool, std::move(test));
  add_to_checksums(shortest_decimal(fraction), splits);
  splits.val_fraction = fraction;
  return splits;
}

ImageSplits arranged(ImageSplits stored, const DataRequest& request) {
  ImageSplits splits = std::move(stored);
  complete_checksums(splits);
  if (request.classes) reorder_classes(*request.classes, splits);
  if (request.use != DataUse::kTiming) {
    require_variety(*splits.train, "the images in " + splits.description);
    require_variety(*splits.test, "the test images in " + splits.description);
  }
  const bool is_for_training = request.use == DataUse::kTraining;
  if (request.val_fraction || (is_for_training && splits.test->size() == 0)) {
    splits = held_out(splits, request.val_fraction.value_or(kDefaultValFraction), "--val-fraction");
  }
  if (is_for_training && splits.train->size() == 0) {
    refuse_fmt(
        "--data: there are no training images in {}. Add a train/ folder, or split the test images "
        "with --val-fraction.",
        splits.description);
  }
  if (request.use != DataUse::kPacking && splits.test->size() == 0) splits.test = splits.train;
  if (request.use == DataUse::kTiming && splits.train->size() == 0) splits.train = splits.test;
  return splits;
}

}  // namespace coppice::data
