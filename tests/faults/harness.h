#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/support/program.h"

// Runs tiny_job.cc, harms it, and compares what is left with an undisturbed run.
namespace coppice::test {

// `full` if COPPICE_FULL_COUNTS is set.
int count_of(int quick, int full);

// Fails the test if the condition is still false after two minutes.
void wait_until(const std::function<bool()>& condition, const std::string& what);

// A job in the background, in a session of its own. It is killed if the test leaves it running.
class Job {
 public:
  explicit Job(const std::string& script);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  pid_t pid() const { return pid_; }
  std::vector<pid_t> ranks() const;
  bool has_ended();
  // Of the first process; 128 + N after signal N.
  int wait();

 private:
  pid_t pid_ = 0;
  int status_ = -1;
};

class FaultTest : public ProgramTest {
 protected:
  FaultTest();

  // Its output goes to the file `output`.
  Job start(const std::string& arguments, const std::string& variables = "") const;
  // Once a job that was given HOLD_TRAIN or HOLD_TEST has got there: the rank that is held.
  pid_t held_rank() const;
  // The words that make a command run under `coppice launch`, where no first process is ours.
  static std::string launched(const std::string& launch_flags);
  // Runs until the last rank's Nth read of a training image, and stops there with SIGTERM.
  void stop_at(int read, const std::string& arguments) const;

  // Whatever a run's tables hold that does not depend on time.
  std::vector<std::string> results(const std::string& run) const;
  // The files in a folder and below it, relative to it and sorted.
  std::vector<std::string> files(const std::string& folder) const;
  void remove(const std::string& name) const;

  // This process adopts orphans, so it sees every process that a job leaves.
  static bool has_children();
  static void reap_orphans();
};

}  // namespace coppice::test
