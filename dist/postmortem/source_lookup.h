#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct Dwfl;
struct Dwfl_Module;

namespace coppice::dist {

struct SourceLine {
  std::string function;  // Mangled, or "" if it is not known.
  std::string file;      // "" without debug information.
  int line = 0;
};

// Finds the functions and lines that a program's or a library's addresses stand for. It reads that
// one file and nothing else: no separate debug files, and no servers.
class SourceLookup {
 public:
  explicit SourceLookup(const std::string& path);

  // At least one: first the functions that were inlined there, from the inside out.
  std::vector<SourceLine> at(uint64_t address) const;

 private:
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
  Dwfl_Module* module_ = nullptr;  // Null if the file cannot be read.
};

}  // namespace coppice::dist
