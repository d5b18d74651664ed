#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "data/image_source.h"

namespace coppice::fuzz {

// Each NAME_target.cc defines these two.

// Inputs that read() accepts.
std::vector<std::string> seeds();
// Gives `input` to a reader, and uses all that comes back. It may throw InputError; any other
// exception, like a crash or a sanitizer's report, is a finding.
void read(std::string_view input);

// False if read() refused the input.
bool is_accepted(std::string_view input);

// Removes the first byte, with which the fuzzer chooses how the rest is used.
int take_mode(std::string_view& input);

// A safetensors file from its header, a line break and its elements. Few mutations of the header
// would keep a stored length right.
std::string with_header_length(std::string_view input);

// For readers that take a path.
class FileInMemory {
 public:
  explicit FileInMemory(std::string_view content);
  std::string path() const;

 private:
  Descriptor file_;
};

// A region and a scale that depend on `mode`. It refuses a large image, to keep the fuzzer quick.
data::ChooseRegion region_chosen_by(int mode);

// These fail if a promise of the interface is broken.
void use_view(const data::ImageView& view);
void use_splits(const data::ImageSplits& splits, int mode);

}  // namespace coppice::fuzz
