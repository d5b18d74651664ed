#include "tests/fuzz/fuzz_target.h"

#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"

namespace coppice::fuzz {

bool is_accepted(std::string_view input) {
  try {
    read(input);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

int take_mode(std::string_view& input) {
  if (input.empty()) return 0;
  const int mode = static_cast<uint8_t>(input[0]);
  input.remove_prefix(1);
  return mode;
}

std::string with_header_length(std::string_view input) {
  const uint64_t length = std::min(input.find('\n'), input.size());
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  return file.append(input).erase(sizeof length + length, 1);
}

FileInMemory::FileInMemory(std::string_view content) : file_(memfd_create("input", MFD_CLOEXEC)) {
  append_to_file(path(), content);
}

std::string FileInMemory::path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

data::ChooseRegion region_chosen_by(int mode) {
  return [mode](data::ImageSize size) -> data::RegionRequest {
    if (size.height * size.width > 1 << 18) refuse_input("too slow to fuzz");
    const int64_t top = size.height * (mode >> 1 & 3) / 5;
    const int64_t left = size.width * (mode >> 3 & 3) / 5;
    const int64_t least = (mode >> 5) * (mode >> 5);
    return {{top, left, size.height - top - top / 2, size.width - left - left / 2}, {least, least}};
  };
}

void use_view(const data::ImageView& view) {
  const data::Box& box = view.box;
  if (box.top + box.height > static_cast<double>(view.height) ||
      box.left + box.width > static_cast<double>(view.width) || copy_of_pixels(view).empty()) {
    fail("the view does not cover its box");
  }
}

void use_splits(const data::ImageSplits& splits, int mode) {
  if (!splits.class_names.empty() && std::ssize(splits.class_names) != splits.classes) {
    fail("the names do not match the classes");
  }
  data::ImageScratch scratch;
  for (const auto& split : {splits.train, splits.test}) {
    for (int64_t i = 0; i < split->size(); ++i) {
      const int64_t label = split->label(i);
      if (label < 0 || label >= splits.classes) {
        fail_fmt("{}: has the label {}", split->name(i), label);
      }
      const data::ImageView view = split->read(i, region_chosen_by(mode), scratch);
      if (view.channels != splits.shape.channels) {
        fail_fmt("{}: has other channels", split->name(i));
      }
      use_view(view);
    }
  }
}

}  // namespace coppice::fuzz
