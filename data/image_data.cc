#include "data/image_data.h"

#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "data/embedded_sample.h"
#include "data/idx_folder.h"

namespace coppice::data {

ImageSplits open_image_data(const std::string& path) {
  if (path.empty()) return open_embedded_sample();
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    refuse_input(path, ": cannot read: ", system_message(errno),
                 ". Check the path given to --data.");
  }
  if (!S_ISDIR(status.st_mode)) {
    refuse_input(path, ": is not a folder. Give --data the folder that holds the four IDX files.");
  }
  return open_idx_folder(path);
}

}  // namespace coppice::data
