#include "data/formats/table_rows.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/file.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/formats/folder_listing.h"

namespace coppice::data {
namespace {

// Lists do not quote a path that has spaces, but its extension shows where it ends.
void rejoin_path(std::vector<std::string>& words) {
  const auto last = std::ranges::find_if(words, has_image_extension);
  if (last == words.end() || last + 1 == words.end()) return;
  words[0] = join({words.begin(), last + 1}, " ");
  words.erase(words.begin() + 1, last + 1);
}

}  // namespace

// The lines are counted first, in pieces, which takes a fraction of the time of decoding them.
std::string read_table_text(const std::string& path) {
  constexpr int64_t kPieceBytes = 1 << 20;
  const ByteSource file = open_file(path, kMaxTableBytes);
  int64_t lines = 0;
  char last = 0;
  for (int64_t at = 0; at < file.size(); at += kPieceBytes) {
    for (const char letter : file.read(at, kPieceBytes)) {
      if (letter == '\r' || (letter == '\n' && last != '\r')) ++lines;
      last = letter;
    }
    if (lines <= kMaxTableLines) continue;
    refuse_fmt("{}: is over the limit of {} lines. Use a smaller set.", path,
               with_commas(kMaxTableLines));
  }
  return read_text_file(path, kMaxTableBytes);
}

// Only a quote that opens a cell lets it run over the end of a line.
std::string TableRows::take_record() {
  const int64_t first_line = ++line_;
  bool is_quoted = false;
  size_t end = 0;
  for (; end < unread_.size() && (is_quoted || unread_[end] != '\n'); ++end) {
    if (end >= kMaxRowBytes) {
      refuse_fmt("{}:{}: the row is over the limit of {}. Look for a quote that is not closed.",
                 path_, first_line, readable_bytes(kMaxRowBytes));
    }
    if (unread_[end] == '\n') ++line_;
    if (unread_[end] != '"') continue;
    is_quoted =
        !is_quoted && (end == 0 || unread_[end - 1] == separator_ || unread_[end - 1] == '"');
  }
  if (is_quoted) refuse_fmt("{}:{}: a quote is not closed. Close or remove it.", path_, first_line);
  const std::string record(unread_.substr(0, end));
  unread_.remove_prefix(std::min(end + 1, unread_.size()));
  return record;
}

std::optional<TableRow> TableRows::next() {
  while (!unread_.empty()) {
    TableRow row{line_ + 1, trimmed_cells(take_record(), separator_)};
    if (separator_ == ' ') {
      std::erase(row.cells, "");
      rejoin_path(row.cells);
    }
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty()) return row;
  }
  return std::nullopt;
}

std::optional<double> number_in(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  double value = 0;
  const char* const end = cell.data() + cell.size();
  const auto [stop, error] = std::from_chars(cell.data(), end, value);
  return error == std::errc() && stop == end && std::isfinite(value) ? std::optional(value)
                                                                     : std::nullopt;
}

std::string plain_number(const std::string& cell) {
  if (!cell.empty() && cell.find_first_not_of("0123456789") == cell.npos) {
    return cell.substr(std::min(cell.find_first_not_of('0'), cell.size() - 1));
  }
  // Without a decimal mark, 12e3 is more likely a name in hexadecimal.
  const std::optional<double> value =
      cell.find_first_of(".,") == cell.npos ? std::nullopt : number_in(cell);
  const bool is_whole = value && std::abs(*value) < 1e11 && *value == std::floor(*value);
  return is_whole ? std::to_string(std::llround(*value)) : cell;
}

}  // namespace coppice::data
