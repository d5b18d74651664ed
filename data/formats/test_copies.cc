#include "data/formats/test_copies.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/sha256.h"
#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

constexpr int64_t kMostBytesRead = 256 << 20;
constexpr int64_t kLeastBytesPerImage = 2 << 10;  // Opening a file takes time too.

// Reads each image of a split at most once, while the budget lasts.
class Digests {
 public:
  Digests(const ImageSource& images, int64_t& budget) : images_(images), budget_(budget) {}

  // Empty for a bad image, and for one that the budget did not reach.
  std::string of(int64_t index) {
    if (const auto found = known_.find(index); found != known_.end()) return found->second;
    if (budget_ <= 0) return "";
    const Bytes content = content_of(index);
    budget_ -= std::max(std::ssize(content), kLeastBytesPerImage);
    return known_[index] = content.empty() ? "" : sha256(text_of(content));
  }

 private:
  Bytes content_of(int64_t index) {
    try {
      const Bytes file = images_.stored_file(index, scratch_);
      return file.empty() ? images_.pixels(index, scratch_.pixels) : file;
    } catch (const BadImage&) {
      return {};
    }
  }

  const ImageSource& images_;
  int64_t& budget_;
  ImageScratch scratch_;
  std::unordered_map<int64_t, std::string> known_;
};

// Images that share a fingerprint, so that their bytes must be compared.
struct Candidates {
  std::vector<int64_t> train;
  std::vector<int64_t> test;
};

std::vector<Candidates> candidates_in(const ImageSplits& splits, bool needs_same_class) {
  const auto key_of = [&](const ImageSource& images, int64_t index) {
    return std::pair(images.fingerprint(index), needs_same_class ? images.label(index) : 0);
  };
  std::map<std::pair<uint64_t, int64_t>, Candidates> by_key;
  for (int64_t i = 0; i < splits.test->size(); ++i) {
    by_key[key_of(*splits.test, i)].test.push_back(i);
  }
  for (int64_t i = 0; i < splits.train->size(); ++i) {
    const auto found = by_key.find(key_of(*splits.train, i));
    if (found != by_key.end()) found->second.train.push_back(i);
  }
  std::vector<Candidates> groups;
  for (auto& [key, group] : by_key) {
    if (!group.train.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

void add_copies(const Candidates& group, Digests& train, Digests& test, std::set<int64_t>& copies) {
  // By turns, so that both sides have been seen if the budget ends within the group.
  std::set<std::string> trained_on;
  for (size_t i = 0; i < std::max(group.train.size(), group.test.size()); ++i) {
    if (i < group.train.size()) trained_on.insert(train.of(group.train[i]));
    if (i < group.test.size()) test.of(group.test[i]);
  }
  trained_on.erase("");
  for (const int64_t index : group.test) {
    if (trained_on.contains(test.of(index))) copies.insert(index);
  }
}

}  // namespace

std::vector<int64_t> find_test_copies(const ImageSplits& splits) {
  int64_t budget = kMostBytesRead;
  Digests train(*splits.train, budget);
  Digests test(*splits.test, budget);
  std::set<int64_t> copies;
  // Among a million files most sizes recur by chance, but few do within a class.
  for (const bool needs_same_class : {true, false}) {
    for (const Candidates& group : candidates_in(splits, needs_same_class)) {
      add_copies(group, train, test, copies);
    }
  }
  return {copies.begin(), copies.end()};
}

int64_t count_test_copies(const ImageSplits& splits) {
  return std::ssize(find_test_copies(splits));
}

}  // namespace coppice::data
