#include "data/formats/spellings.h"

#include <archive_entry.h>

#include <algorithm>
#include <clocale>
#include <memory>

namespace coppice::data {

// libarchive composes a name as it converts it to the thread's locale. ICU would add 35 MB.
std::string composed(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 128; })) return text;
  static const std::unique_ptr<std::remove_pointer_t<locale_t>, decltype(&freelocale)> kUtf8(
      newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr), freelocale);
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                            archive_entry_free);
  const locale_t before = uselocale(kUtf8.get());
  const bool has_worked = archive_entry_update_pathname_utf8(entry.get(), text.c_str()) != 0;
  uselocale(before);
  return has_worked ? archive_entry_pathname(entry.get()) : text;
}

}  // namespace coppice::data
