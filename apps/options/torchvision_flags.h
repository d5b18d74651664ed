#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/options/settings.h"

// The flags of train.py in torchvision's classification reference, where ours differ from them.
namespace coppice::app {

// Our name for a flag that differs only in name, such as "workers" for "-j"; or else empty.
std::string_view our_name_for(std::string_view flag);

// A flag whose meaning has to be put in other words.
struct ForeignFlag {
  // Our flags to the same effect, which may be none. Throws InputError for what Coppice lacks.
  std::vector<std::string> translate(const std::string& value) const;

  std::string_view flag;
  bool takes_value;
};

std::optional<ForeignFlag> find_foreign_flag(std::string_view flag);

// A command line is taken for torchvision's if it has --data-path. This returns the flags that
// give it torchvision's defaults, or none for any other command line or one with a recipe. Throws
// InputError if its batch size could be read in two ways.
std::vector<std::string> torchvision_defaults(const std::vector<Setting>& flagged);

}  // namespace coppice::app
