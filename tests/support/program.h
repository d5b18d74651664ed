#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/support/support.h"

// Runs our binaries as a user would, each test in a folder of its own.
namespace coppice::test {

struct Outcome {
  int status;
  std::string output;  // stdout and stderr together.
};

// A row of levels.csv, by column.
using Row = std::map<std::string, std::string>;

class ProgramTest : public ::testing::Test {
 protected:
  // `binary` is a path in the workspace.
  explicit ProgramTest(const std::string& binary = "apps/coppice");

  // A shell script, in which $COPPICE is the binary.
  Outcome shell(const std::string& script) const;
  Outcome run(const std::string& arguments) const { return shell("\"$COPPICE\" " + arguments); }
  // Fails the test unless it exits with 0.
  std::string succeed(const std::string& arguments) const;

  std::string path(const std::string& name) const { return folder_ + '/' + name; }
  std::string content(const std::string& name) const;
  std::vector<Row> levels(const std::string& run) const;
  std::vector<std::string> checksums(const std::string& run) const;

 private:
  std::string binary_;
  std::string folder_ = fresh_folder();
};

int occurrences(const std::string& text, const std::string& part);

}  // namespace coppice::test
