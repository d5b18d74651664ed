#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dist/diagnostics/diagnosis.h"
#include "dist/launch/output.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {

struct RankSpec {
  int rank = 0;
  std::vector<std::string> command;
  // Set on top of the launcher's own. An empty value unsets.
  std::map<std::string, std::string> variables;
  std::string log_path;  // Empty for no log.
  std::string log_heading;
  bool may_draw = false;  // On the launcher's terminal, if it has one.
};

// Owns one rank's process and output. The rank leads a session of its own, so the terminal's keys
// and hang-up reach only the launcher. The system kills the rank and its process group when the
// launcher ends, however that happens, and so does the destructor.
class RankProcess {
 public:
  // Throws an InputError if the program cannot be run.
  RankProcess(RankSpec spec, StandardStreams& streams);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess();

  int rank() const { return rank_; }
  bool is_running() const { return pid_ > 0; }
  // Whether the rank, or any process that it started, can still write to its output.
  bool has_writers() const;
  void watch(std::vector<pollfd>& watched) const;
  // Forwards output, and does not wait. Returns the ending once: at the first call after it.
  std::optional<RankExit> collect();
  // To the rank's whole process group.
  void send(int signal) const;

 private:
  void spawn(RankSpec& spec, int output, int errors);

  int rank_;
  Descriptor log_;
  std::deque<Tee> tees_;
  // A pipe that nobody writes to. The closing of its one write end sends SIGKILL to the group.
  Descriptor lifeline_reader_;
  Descriptor lifeline_writer_;
  pid_t pid_ = 0;
};

}  // namespace coppice::dist
