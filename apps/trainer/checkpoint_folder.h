#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/trainer/run_state.h"
#include "base/byte_stream.h"

namespace coppice::app {

// The checkpoint/ of a run folder: numbered files, of which the last two good ones are kept.
class CheckpointFolder {
 public:
  struct Found {
    std::string path;
    ByteSource bytes;
    RunOrigin origin;
    RunState state;
    std::vector<std::string> passed_over;  // What is wrong with each newer file.
  };

  explicit CheckpointFolder(const std::string& run_folder) { follow(run_folder); }
  // The run folder has this name now.
  void follow(const std::string& run_folder) { path_ = run_folder + "/checkpoint"; }

  // Nothing if there is no checkpoint. Throws InputError if there are only damaged ones.
  std::optional<Found> newest_good();
  // Deletes older files only once the new one is durable.
  void add(const std::function<void(ByteSink&)>& write);

 private:
  // Newest first.
  std::vector<int64_t> numbers() const;
  std::string file(int64_t number) const;

  std::string path_;
  std::optional<int64_t> last_good_;
};

}  // namespace coppice::app
