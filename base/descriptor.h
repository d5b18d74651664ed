#pragma once

#include <string>
#include <utility>

#include "base/ledger.h"

namespace coppice {

// Owns a file descriptor. Pass a ledger for any that outlives the call that opened it.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(int number, const Ledger& ledger);
  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), entry_(std::move(other.entry_)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_ = -1;
  Ledger::Entry entry_;
};

// Follows a folder through renames: another may take its name while a long job runs.
class OpenFolder {
 public:
  OpenFolder() = default;
  explicit OpenFolder(const std::string& path);

  // Where it is now, or "" if it has been deleted.
  std::string path() const;

 private:
  bool is_at(const std::string& path) const;

  std::string path_;
  Descriptor folder_;
};

}  // namespace coppice
