#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/cli/settings.h"

// The flags of train.py in torchvision's classification reference, where ours differ from them.
namespace coppice::app {

// Their flag for an option that differs only in name, such as "-j" for "workers"; or else empty.
std::string_view torchvision_name_for(std::string_view option);

// A flag whose meaning has to be put in other words.
struct ForeignFlag {
  // Our flags to the same effect, which may be none. Throws InputError for what Coppice lacks.
  std::vector<std::string> translate(const std::string& value) const;

  std::string_view flag;
  bool takes_value;
};

std::vector<ForeignFlag> foreign_flags();

// A command line is taken for torchvision's if it has --data-path, and no recipe.
bool is_torchvision_line(const std::vector<Setting>& flagged);
// The flags that give such a line torchvision's defaults.
std::vector<std::string> torchvision_defaults();

// Beside --data-path, --batch-size is torchvision's, and so becomes --batch-size-per-rank.
void count_batch_for_each_rank(Command command, std::vector<Setting>& flagged);
// Throws InputError if the `typed` flags have --batch-size beside another flag in torchvision's
// spelling, so that it could be meant for each of the `ranks` or for all.
void require_plain_batch_size(const std::vector<std::string>& typed,
                              const std::vector<Setting>& flagged, int64_t ranks);

}  // namespace coppice::app
