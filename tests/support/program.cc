#include "tests/support/program.h"

#include <sys/wait.h>

#include <cstdio>
#include <filesystem>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"

namespace coppice::test {

ProgramTest::ProgramTest(const std::string& binary) : binary_(std::filesystem::absolute(binary)) {}

Outcome ProgramTest::shell(const std::string& script) const {
  const std::string command =
      fmt::format("exec 2>&1; unset BUILD_WORKING_DIRECTORY; cd '{}' || exit 99; COPPICE='{}'; {}",
                  folder_, binary_, script);
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) fail("cannot start a shell");
  std::string output;
  for (int letter = std::fgetc(pipe); letter != EOF; letter = std::fgetc(pipe)) {
    output += static_cast<char>(letter);
  }
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

std::string ProgramTest::succeed(const std::string& arguments) const {
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.status, 0) << arguments << '\n' << outcome.output;
  return outcome.output;
}

std::string ProgramTest::content(const std::string& name) const {
  return read_file(path(name), 1 << 30);
}

std::vector<Row> ProgramTest::levels(const std::string& run) const {
  const std::vector<std::string> lines = split(content(run + "/levels.csv"), '\n');
  const std::vector<std::string> columns = split(lines[0], ',');
  std::vector<Row> rows(lines.size() - 2);
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::vector<std::string> cells = split(lines[i + 1], ',');
    for (size_t j = 0; j < columns.size(); ++j) rows[i][columns[j]] = cells.at(j);
  }
  return rows;
}

std::vector<std::string> ProgramTest::checksums(const std::string& run) const {
  std::vector<std::string> all;
  for (const Row& row : levels(run)) all.push_back(row.at("weights_sha256"));
  return all;
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace coppice::test
