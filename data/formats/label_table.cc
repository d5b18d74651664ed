#include "data/formats/label_table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <map>
#include <ranges>
#include <set>

#include "base/strings.h"
#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/table_rows.h"

namespace coppice::data {
namespace {

// These rows decide what the separator and the columns are.
constexpr size_t kSampledRows = 200;

// As key_of() gives them.
constexpr auto kLabelHeadings = std::to_array<std::string_view>(
    {"labels", "labelid", "labelname", "class", "classes", "classid", "classname", "category",
     "categoryid", "target", "y", "breed", "species", "diagnosis", "dx"});
constexpr auto kSplitHeadings =
    std::to_array<std::string_view>({"split", "set", "subset", "partition", "phase", "usage",
                                     "dataset", "isvalid", "isval", "istest", "istrain"});
constexpr auto kIndexHeadings = std::to_array<std::string_view>({"", "unnamed0", "index", "idx"});
constexpr auto kSeriesHeadings = std::to_array<std::string_view>(
    {"", "id", "image", "imageid", "img", "name", "file", "filename", "path"});
constexpr auto kBlanks = std::to_array<std::string_view>(
    {"", "-", "?", "NA", "N/A", "n/a", "#N/A", "#REF!", "#VALUE!", "NaN", "nan", "null", "NULL"});

// "classid" for Class_ID.
std::string key_of(const std::string& heading) {
  std::string key = lower_case(heading);
  std::erase_if(key, [](char letter) { return std::strchr(" _-:.#", letter) != nullptr; });
  return key;
}

bool has(const std::string& text, const char* part) { return text.find(part) != text.npos; }

// A cell of a one-hot column. pandas writes True and False.
std::optional<double> flag_in(const std::string& cell) {
  const std::string word = lower_case(cell);
  return number_in(word == "true" ? "1" : word == "false" ? "0" : cell);
}

// pandas numbers the columns that have no names, after that of its index: "0,1", ",0" or "id,0".
// Above other rows of numbers, "0,1" may as well be image 0 and its label.
bool has_pandas_headings(const std::vector<TableRow>& rows) {
  if (rows.size() < 2) return false;
  const std::vector<std::string>& cells = rows[0].cells;
  const size_t first = is_among(kSeriesHeadings, key_of(cells[0])) ? 1 : 0;
  for (size_t column = first; column < cells.size(); ++column) {
    if (cells[column] != std::to_string(column - first)) return false;
  }
  return first == 1 || !std::ranges::all_of(rows[1].cells, is_number);
}

// The first rows, under one separator.
struct Sample {
  size_t score() const { return images.empty() ? 0 : std::ranges::max(images); }

  char separator = ',';
  bool is_from_pandas = false;
  std::vector<TableRow> above;  // Titles, and then the headings.
  std::vector<TableRow> rows;   // From the first that names an image.
  std::vector<size_t> images;   // How many different ones each column names.
};

Sample sample_of(const std::string& path, std::string_view text, char separator,
                 const NamesImage& names_image) {
  Sample sample{separator};
  TableRows rows(path, text, separator);
  while (sample.rows.size() < kSampledRows) {
    std::optional<TableRow> row = rows.next();
    if (!row) break;
    sample.rows.push_back(*std::move(row));
  }
  sample.is_from_pandas = has_pandas_headings(sample.rows);
  const auto body = sample.rows | std::views::drop(sample.is_from_pandas ? 1 : 0);
  std::vector<std::set<std::string>> images;
  for (const TableRow& row : body) {
    images.resize(std::max(images.size(), row.cells.size()));
    for (size_t column = 0; column < row.cells.size(); ++column) {
      if (names_image(row.cells[column])) images[column].insert(row.cells[column]);
    }
  }
  for (const auto& column : images) sample.images.push_back(column.size());
  const size_t most = std::ranges::max_element(sample.images) - sample.images.begin();
  const auto first = std::ranges::find_if(
      body, [&](const TableRow& row) { return images[most].contains(row.cell(most)); });
  sample.above.assign(sample.rows.begin(), first);
  sample.rows.erase(sample.rows.begin(), first);
  return sample;
}

class Parser {
 public:
  Parser(const std::string& path, Sample sample) : path_(path), sample_(std::move(sample)) {
    if (!sample_.above.empty()) headings_ = sample_.above.back();
    if (sample_.separator == ' ' && headings_.cell(0).starts_with('#')) headings_ = {};
    for (const TableRow& row : sample_.rows) width_ = std::max(width_, row.cells.size());
    if (headings_.cells.size() < std::min<size_t>(width_, 2)) headings_ = {};  // A title.
    width_ = std::max(width_, headings_.cells.size());
    find_images();
    for (const TableRow& row : sample_.above | std::views::drop(sample_.is_from_pandas ? 1 : 0)) {
      if (looks_like_data(row)) refuse_missing_image(path_, row.line, row.cell(image_));
    }
  }

  LabelTable parse(std::string_view text, const NamesImage& names_image,
                   const std::string& label_column) {
    LabelTable table{path_};
    if (!(headings_.cells.empty() ? find_labels_by_place() : find_labels_by_heading(label_column)))
      return table;
    if (labels_.size() == 1) table.label_column = key(labels_[0]);
    TableRows rows(path_, text, sample_.separator);
    while (const std::optional<TableRow> row = rows.next()) {
      if (row->line < sample_.rows[0].line || row->cells == headings_.cells) continue;
      if (!names_image(row->cell(image_))) {
        if (row->cells[0].starts_with('#')) continue;
        refuse_missing_image(path_, row->line, row->cell(image_));
      }
      const size_t most_cells = headings_.cells.empty() ? width_ : headings_.cells.size();
      if (row->cells.size() > most_cells && !is_rest_of_line_) {
        refuse_fmt(
            "{}:{}: has {} cells, and the table {} columns. Quote a label that holds a '{}'.",
            path_, row->line, row->cells.size(), most_cells, sample_.separator);
      }
      table.rows.push_back(
          {row->line, row->cell(image_), plain_number(label_of(*row)), split_of(*row)});
    }
    return table;
  }

 private:
  std::string key(size_t column) const { return key_of(headings_.cell(column)); }

  template <class Is>
  std::vector<size_t> columns_where(const Is& is) const {
    std::vector<size_t> columns;
    for (size_t column = 0; column < width_; ++column) {
      if (is(column)) columns.push_back(column);
    }
    return columns;
  }

  [[noreturn]] void refuse_choice(std::vector<size_t> columns, const char* what,
                                  const char* heading) const {
    columns.resize(std::min<size_t>(columns.size(), 6));
    std::vector<std::string> names;
    for (const size_t column : columns) names.push_back(headings_.cell(column));
    refuse_fmt("{}:{}: it is ambiguous which column has the {}: '{}'. Rename that one to '{}'.",
               path_, headings_.line, what, join(names, "', '"), heading);
  }

  // Where the images are numbered, labels and row numbers seem to name them too.
  void find_images() {
    const auto rank = [&](size_t column) {
      if (column >= sample_.images.size() || 2 * sample_.images[column] <= sample_.score())
        return 0;
      const bool is_file = has_image_extension(sample_.rows[0].cell(column));
      if (headings_.cells.empty()) return 1 + is_file;
      const std::string name = key(column);
      // A Series has its labels second, under "0".
      if (name == "0" && column == 1 && width_ == 2 && is_number(sample_.rows[0].cell(1))) return 0;
      if (name == "image") return 7;
      if ((is_among(kIndexHeadings, name) && !is_file) || is_label_heading(name) ||
          has(name, "mask"))
        return 1;
      if (has(name, "path")) return 6;
      if (has(name, "file") || has(name, "image") || has(name, "img")) return 4 + is_file;
      if (is_file) return 4;
      return name == "id" || name == "name" ? 3 : 2;
    };
    for (size_t column = 0; column < width_; ++column) {
      if (rank(column) > rank(image_)) image_ = column;
    }
    const auto best = columns_where([&](size_t column) { return rank(column) == rank(image_); });
    if (best.size() > 1 && !headings_.cells.empty()) refuse_choice(best, "images", "image");
  }

  // A first row whose image is missing must not pass for a title or for the headings.
  bool looks_like_data(const TableRow& row) const {
    const std::string image = row.cell(image_);
    if (row.cells[0].starts_with('#')) return false;
    if (has_image_extension(image) || row.cells.size() < width_) return has_image_extension(image);
    return image.find_first_of("0123456789") != image.npos ||
           std::ranges::any_of(sample_.rows, [&](const TableRow& later) {
             return later.cells != row.cells && later.cells.back() == row.cells.back();
           });
  }

  bool find_labels_by_place() {
    if (width_ == 1) return true;
    labels_ = {image_ == 0 ? size_t{1} : size_t{0}};
    // Tiny ImageNet's boxes follow the label, as do the species and breeds of Oxford's pets.
    const bool is_known = path_.ends_with("val_annotations.txt") ||
                          path_.ends_with("annotations/trainval.txt") ||
                          path_.ends_with("annotations/test.txt");
    is_rest_of_line_ = sample_.separator == ' ' && image_ == 0 && !is_known &&
                       std::ranges::any_of(sample_.rows, [](const TableRow& row) {
                         return row.cells.size() == 2 && !number_in(row.cells[1]);
                       });
    if (width_ == 2 || is_known || is_rest_of_line_) return true;
    refuse_fmt(
        "{}: has {} columns and no headings. Add a first row that names two of them 'image' and "
        "'label'.",
        path_, width_);
  }

  bool find_labels_by_heading(const std::string& label_column) {
    for (size_t column = 0; column < width_ && !split_; ++column) {
      // A `dataset` may be where the image came from.
      const bool is_origin = key(column) == "dataset" &&
                             split_name_in(sample_.rows[0].cell(column)) == SplitName::kNone;
      if (column != image_ && is_among(kSplitHeadings, key(column)) && !is_origin) split_ = column;
    }
    const auto is_other = [&](size_t column) {
      return column != image_ && column != split_ && !is_among(kIndexHeadings, key(column));
    };
    const std::vector<size_t> others = columns_where(is_other);
    // One of the classes may be called `target`.
    if (others.size() > 2 && is_one_hot(others)) {
      labels_ = others;
      return true;
    }
    for (const std::string& wanted : {label_column, std::string("label")}) {
      labels_ =
          columns_where([&](size_t column) { return is_other(column) && key(column) == wanted; });
      if (labels_.size() == 1) return true;
    }
    labels_ = columns_where(
        [&](size_t column) { return is_other(column) && is_among(kLabelHeadings, key(column)); });
    if (labels_.size() == 1 || others.empty()) return true;
    if (labels_.empty() && !label_column.empty()) return false;
    const auto is_flag = [&](size_t column) {
      return std::ranges::all_of(sample_.rows, [&](const TableRow& row) {
        return flag_in(row.cell(column)) == 0 || flag_in(row.cell(column)) == 1;
      });
    };
    if (labels_.empty() && (others.size() == 1 || std::ranges::all_of(others, is_flag))) {
      labels_ = others;
      return true;
    }
    refuse_choice(labels_.empty() ? others : labels_, "labels", "label");
  }

  bool is_one_hot(const std::vector<size_t>& columns) const {
    return std::ranges::all_of(sample_.rows, [&](const TableRow& row) {
      const auto count = [&](double value) {
        return std::ranges::count(columns, value, [&](size_t at) { return flag_in(row.cell(at)); });
      };
      return count(1) == 1 && count(0) + 1 == std::ssize(columns);
    });
  }

  std::string label_of(const TableRow& row) const {
    // Food-101's lists hold only paths, whose folders are the classes.
    if (labels_.empty()) return std::filesystem::path(row.cell(image_)).parent_path().filename();
    if (is_rest_of_line_) return join({row.cells.begin() + 1, row.cells.end()}, " ");
    if (labels_.size() > 1) return hot_heading(row);
    const std::string label = row.cell(labels_[0]);
    // Kaggle's ImageNet puts boxes after the class.
    if (key(labels_[0]) == "predictionstring") return label.substr(0, label.find(' '));
    if (label.size() > 4 && label.size() < 8 && label[0] != '0' && number_in(label) &&
        label.find_first_of(".,") == label.size() - 4) {
      refuse_fmt(
          "{}:{}: the mark in the label '{}' may be for decimals or for thousands. Write it "
          "without one.",
          path_, row.line, label);
    }
    return label;
  }

  std::string hot_heading(const TableRow& row) const {
    std::vector<std::string> hot;
    for (const size_t column : labels_) {
      if (flag_in(row.cell(column)) != 0) hot.push_back(headings_.cell(column));
    }
    if (hot.size() == 1) return hot[0];
    refuse_fmt(
        "{}:{}: marks {} classes, and an image must have one. Mend the row, or rename the column "
        "of labels to 'label'.",
        path_, row.line, hot.size());
  }

  SplitName split_of(const TableRow& row) const {
    if (!split_) return SplitName::kNone;
    const std::string cell = lower_case(plain_number(row.cell(*split_)));
    SplitName name = split_name_in(cell);
    if (key(*split_).starts_with("is")) {
      const SplitName meant = split_name_in(key(*split_).substr(2));
      if (cell == "true" || cell == "1") name = meant;
      if (cell == "false" || cell == "0")
        name = meant == SplitName::kTrain ? SplitName::kTest : SplitName::kTrain;
    }
    if (name != SplitName::kNone) return name;
    refuse_fmt("{}:{}: '{}' is no split. Write train, val or test, or rename the column '{}'.",
               path_, row.line, row.cell(*split_), headings_.cell(*split_));
  }

  const std::string& path_;
  Sample sample_;
  TableRow headings_;
  size_t width_ = 0;
  size_t image_ = 0;
  std::optional<size_t> split_;
  std::vector<size_t> labels_;  // Several if each class has a column of 0 and 1.
  bool is_rest_of_line_ = false;
};

// Each of these would train without complaint, and mean nothing.
void require_classes(const LabelTable& table) {
  std::map<std::string, int64_t> first_lines;
  for (const LabelRow& row : table.rows) first_lines.emplace(row.label, row.line);
  std::map<std::string, std::string> spellings;
  size_t numbers = 0;
  for (const auto& [label, line] : first_lines) numbers += number_in(label).has_value();
  for (const auto& [label, line] : first_lines) {
    const std::string where = fmt::format("{}:{}", table.path, line);
    if (is_among(kBlanks, label))
      refuse_fmt("{}: has no label, but '{}'. Fill it in, or remove the row.", where, label);
    if (numbers == first_lines.size() && label.find_first_of(".,") != label.npos) {
      refuse_fmt("{}: the label {} is no whole number. Give each image a class.", where, label);
    }
    if (numbers > 1 && numbers + 1 == first_lines.size() && !number_in(label) &&
        std::ranges::count(table.rows, label, &LabelRow::label) == 1) {
      refuse_fmt("{}: the label '{}' is alone in being no number. Mend or remove the row.", where,
                 label);
    }
    if (const auto [other, is_new] =
            spellings.emplace(lower_case(label.substr(0, label.find_last_not_of('.') + 1)), label);
        !is_new && label.size() > 1) {
      refuse_fmt(
          "{}: the labels '{}' and '{}' differ only in case or a full stop. Spell them alike, or "
          "apart.",
          where, label, other->second);
    }
    for (const char mark : {' ', ',', ';', '|'}) {
      const std::vector<std::string> parts = split(label, mark);
      const auto is_label = [&](const std::string& part) { return first_lines.contains(part); };
      if (parts.size() > 1 && std::ranges::all_of(parts, is_label)) {
        refuse_fmt(
            "{}: '{}' seems to be several labels, and an image must have one. Keep one, or join "
            "them with '_'.",
            where, label);
      }
    }
  }
}

// Where there are no labels to give, a test table has one filler in all its rows.
void drop_unlabelled_rows(LabelTable& table) {
  const bool is_test_table =
      split_name_in(std::filesystem::path(table.path).stem().native()) == SplitName::kTest;
  std::set<std::string> labels;
  const auto is_test = [&](const LabelRow& row) {
    return is_test_table || row.split == SplitName::kTest;
  };
  for (const LabelRow& row : table.rows) {
    if (is_test(row)) labels.insert(row.label);
  }
  const bool is_filler = labels.size() == 1 &&
                         (std::ranges::count_if(table.rows, is_test) > 1 || labels.contains("-1"));
  if (is_filler) std::erase_if(table.rows, is_test);
  // A list of bare names.
  if (std::ranges::count(table.rows, "", &LabelRow::label) == std::ssize(table.rows))
    table.rows.clear();
}

}  // namespace

bool is_label_heading(const std::string& heading) {
  return key_of(heading) == "label" || is_among(kLabelHeadings, key_of(heading));
}

void refuse_missing_image(const std::string& path, int64_t line, const std::string& image) {
  const bool is_rounded = number_in(image) && has(lower_case(image), "e+");
  refuse_fmt(
      "{}:{}: there is no image '{}'. {}", path, line, image,
      is_rounded
          ? "A spreadsheet has rounded the ids: take the table again, and import them as text."
          : "Add it, or remove the row.");
}

LabelTable parse_label_table(const std::string& path, std::string_view text,
                             const NamesImage& names_image, const std::string& label_column) {
  Sample best;
  for (const char separator : {'\t', ';', ',', '|', ' '}) {
    Sample sample = sample_of(path, text, separator, names_image);
    if (sample.score() > best.score()) best = std::move(sample);
  }
  if (best.score() == 0) return {path};
  LabelTable table = Parser(path, std::move(best)).parse(text, names_image, label_column);
  drop_unlabelled_rows(table);
  require_classes(table);
  return table;
}

}  // namespace coppice::data
